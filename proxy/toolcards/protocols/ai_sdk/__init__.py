"""The Vercel AI SDK's UI messages, as `useChat` sends and reads them."""

NAME = "ai-sdk"

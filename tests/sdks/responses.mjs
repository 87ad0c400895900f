// Streams one response through OpenAI's SDK: the request on stdin, the final response on stdout.
import { json } from "node:stream/consumers";
import OpenAI from "openai";

const client = new OpenAI({ baseURL: process.argv[2], apiKey: "key", maxRetries: 0 });
const stream = client.responses.stream(await json(process.stdin));
const answer = await stream.finalResponse().catch(({ message }) => ({ thrown: message }));
process.stdout.write(JSON.stringify(answer));

"""Anthropic's Messages API, towards clients and upstreams."""

NAME = "anthropic"

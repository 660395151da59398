"""Adapters for MCP, AG-UI, the AI SDK and ATP. They translate, and hold no rule about calls."""

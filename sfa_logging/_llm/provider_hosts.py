"""The hosts of well-known providers of models.

A child that lacks our package runs this file by its path, so it imports nothing of ours.
"""

import re

_PATTERNS = (
    r"api\.(openai|anthropic|groq|deepseek|cohere|voyageai)\.com",
    r"api\.(x|mistral|perplexity|fireworks|cerebras|moonshot)\.ai",
    r"api\.together\.(ai|xyz)",
    r".*\.api\.openai\.com",
    r".*\.(openai|services\.ai)\.azure\.com",
    r"(generativelanguage|cloudcode-pa|.*aiplatform)\.googleapis\.com",
    r"bedrock-(agent-)?runtime.*\.amazonaws\.com",
    r"bedrock-mantle\..*\.api\.aws",
)


def is_provider_host(host: str) -> bool:
    return any(re.fullmatch(pattern, host) for pattern in _PATTERNS)

"""A SmolVLM behind gunicorn, asked through the `openai` client."""

import numpy as np
import openai

from tests.support import Server


def serve(name, weights, store, **env):
    env = {"FLM_MODEL": name, "FLM_MODEL_DIR": weights, "FLM_MODEL_PATH": store, **env}
    return Server(gunicorn=True, env=env, timeout=600)


def ask(name, server, content, **fields):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        messages = [{"role": "user", "content": content}]
        return client.chat.completions.create(model=name, messages=messages, **fields)


def assert_same_answer(reply, processor, output, prompt_tokens, atol):
    """`output` is that of transformers' greedy `generate`, with its logits."""
    assert reply.usage.prompt_tokens == prompt_tokens
    expected = processor.decode(output.sequences[0, prompt_tokens:], skip_special_tokens=True)
    assert reply.choices[0].message.content == expected.lstrip()
    found = [entry.logprob for entry in reply.choices[0].logprobs.content]
    best = [float(logits.log_softmax(-1).max()) for logits in output.logits]
    np.testing.assert_allclose(found, best[: len(found)], atol=atol)

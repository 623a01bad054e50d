"""OpenAI's own client asks some models at once. Prints the seconds that each has taken.

python openai_models.py URL MODEL...
"""

import asyncio
import json
import sys
import time

import openai

TOKENS = 8


async def ask(client, model):
    began = time.monotonic()
    answer = await client.chat.completions.create(
        model=model,
        messages=[{"role": "user", "content": "abc"}],
        max_tokens=TOKENS,
        extra_body={"ignore_eos": True, "grammar": "root ::= [a-z]+"},
    )
    assert (answer.model, answer.usage.completion_tokens) == (model, TOKENS), answer
    return time.monotonic() - began


async def main(url, models):
    client = openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0)
    listed = [model.id async for model in client.models.list()]
    assert set(models) <= set(listed), listed
    try:
        await ask(client, "unknown")
    except openai.NotFoundError as error:
        assert error.code == "model_not_found", error
    else:
        raise AssertionError("an unknown model has answered")
    print(json.dumps(await asyncio.gather(*(ask(client, model) for model in models))))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2:]))

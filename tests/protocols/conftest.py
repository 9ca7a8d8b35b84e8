import ollama
import openai
import pytest


@pytest.fixture
def client(scripted_server):
    with openai.OpenAI(base_url=f"{scripted_server.url}/v1", api_key="any", max_retries=0) as client:
        yield client


@pytest.fixture
def ollama_client(scripted_server):
    with ollama.Client(scripted_server.url) as client:
        yield client

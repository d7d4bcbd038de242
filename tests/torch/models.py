"""Published models with their real weights and unchanged code. It needs transformers and timm, and downloads 1 GB.

pytest tests/torch/models.py
"""

import math

import pytest
import timm
import torch
import transformers
from comparing import assert_close, compiled, twin

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCES = ["A wonderful film.", "The plot was dull and far too long.", "I loved every minute.", "A waste of time."]


def assert_near(got, want):
    assert (got.cpu() - want).norm() < 1e-4 * want.norm()


@pytest.mark.parametrize("cache", ["static", "dynamic"])
def test_smollm2_writes_the_same_text(device, cache):
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT)
    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32)
    question = [{"role": "user", "content": "Why is the sky blue?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    options = {"max_new_tokens": 32 if cache == "static" else 8, "do_sample": False, "cache_implementation": cache}
    want = tokenizer.decode(model.generate(**prompt, **options)[0])
    model.to(device).forward = compiled(model.forward)
    assert tokenizer.decode(model.generate(**prompt.to(device), **options)[0]) == want


def test_smollm2_without_compiling():
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT)
    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32)
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    want = model.generate(**prompt, max_new_tokens=6, do_sample=False).tolist()
    assert model.to("tensord").generate(**prompt.to("tensord"), max_new_tokens=6, do_sample=False).tolist() == want


@torch.no_grad()
def test_minilm(device):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    batch = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name)
    want = model(**batch).last_hidden_state
    assert_near(compiled(model.to(device))(**batch.to(device)).last_hidden_state, want)


@torch.no_grad()
def test_resnet50(device):
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    images = torch.nn.functional.interpolate(torch.randn(2, 3, 14, 14), size=224, mode="bilinear")
    want = model(images)
    assert_near(compiled(model.to(device))(images.to(device)), want)


@torch.no_grad()
def test_whisper(device):
    name = "openai/whisper-tiny"
    sweep = torch.sin(2 * math.pi * torch.linspace(200, 900, 48000).cumsum(0) / 16000)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extractor(sweep.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    tokens = model.generate(features, language="en", max_new_tokens=8, return_dict_in_generate=True).sequences
    want = model(features, decoder_input_ids=tokens).logits
    assert_near(compiled(model.to(device))(features.to(device), decoder_input_ids=tokens.to(device)).logits, want)


def test_fine_tuning_distilbert(device):
    name = "distilbert/distilbert-base-uncased"
    batch = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    batch["labels"] = torch.tensor([1, 0, 1, 0])
    # Dropout would draw other masks than eager PyTorch does.
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0
    ).train()
    ours = twin(model, device)

    def train(forward, parameters, batch):
        optimizer, losses = torch.optim.AdamW(parameters, lr=5e-5), []
        for _ in range(10):
            optimizer.zero_grad()
            loss = forward(**batch).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    want = train(model, model.parameters(), batch)
    assert want[-1] < want[0] / 2
    assert_close(train(compiled(ours), ours.parameters(), batch.to(device)), want, 1e-3)


@torch.no_grad()
def test_minilm_cut_down():
    """Small enough for the simulated GPU."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    batch = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES[:2], padding=True, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name, num_hidden_layers=2)
    want = model(**batch).last_hidden_state
    assert_near(compiled(model.to("tensord"))(**batch.to("tensord")).last_hidden_state, want)

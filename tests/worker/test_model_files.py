"""What a run takes from MODEL's folder, and what it leaves beside the result."""

import json
from pathlib import Path

import corpora
import oracle
import peft
import pytest
import torch
import transformers
from driver import read_lines, refusal, run
from jobs import SHORT, TEXT
from safetensors.torch import load_file, save_file

END_OF_TEXT, END_OF_TURN = 2, 1
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
QUESTION = [{"role": "user", "content": "3?"}]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model(**keys):
    oracle.make_model(model_type="llama", num_hidden_layers=1, **keys).save_pretrained("model")


def save_chat_model(eos):
    save_model(vocab_size=corpora.VOCABULARY, eos_token_id=eos)
    chats = [[{"role": "user", "content": f"{i}?"}, {"role": "assistant", "content": "the"}] for i in range(8)]
    corpora.write_lines(Path("chats.jsonl"), [{"messages": chat} for chat in chats])
    return corpora.make_tokenizer("model")


def edit_weights(edit):
    tensors = load_file("model/model.safetensors")
    edit(tensors)
    save_file(tensors, "model/model.safetensors", metadata={"format": "pt"})


def edit_json(path, **keys):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | keys))


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.fixture
def tune(any_cpu):
    return lambda *flags: [
        "train model --data chats.jsonl --out out --seq 64 --global-batch 2 --cluster",
        any_cpu,
        *flags,
    ]


@pytest.mark.parametrize(
    ("edit", "tied"),
    [
        (lambda tensors: tensors.update({HEAD: tensors[EMBEDDING].flip(0)}), False),
        (lambda tensors: tensors.update({HEAD: tensors[EMBEDDING].clone()}), True),
        (lambda tensors: tensors.update({HEAD: tensors.pop(EMBEDDING)}), True),
    ],
    ids=["differs", "twice", "as the head"],
)
def test_a_tied_table_is_read_as_transformers_reads_it(train, edit, tied):
    save_model(tie_word_embeddings=True)
    edit_weights(edit)
    done = run(*train("model", "--steps 1 --seq 32 --global-batch 1 --no-shuffle"))
    tokens = torch.tensor(list(TEXT.read_bytes()[:33]))
    expected = torch.nn.functional.cross_entropy(load("model")(tokens[None, :-1]).logits[0], tokens[1:])
    assert read_lines("out/metrics.jsonl")[-1]["loss"] == pytest.approx(expected.item(), rel=1e-5)
    assert load("out/final").config.tie_word_embeddings == tied
    assert (HEAD in load_file("out/final/model.safetensors")) != tied
    assert "no use for" not in done.stderr


def test_a_run_that_began_tied_goes_on_tied(train):
    """As the first release began it, whatever head was stored. A run knows its weights by their first values."""
    save_model(tie_word_embeddings=True)
    edit_weights(lambda tensors: tensors.update({HEAD: tensors[EMBEDDING].clone()}))
    words = [word for word in train("model", "--seq 32 --global-batch 1") if word != "--fresh"]
    run(*words, "--steps 1")
    edit_weights(lambda tensors: tensors[HEAD][-1].add_(1))
    assert "from the checkpoint of step 1" in run(*words, "--steps 2").stderr
    assert load("out/final").config.tie_word_embeddings


@pytest.mark.parametrize(
    ("method", "name", "kind", "message"),
    [
        ("gptq", "qweight", torch.int32, "quantised with GPTQ"),
        ("bitsandbytes", "weight", torch.uint8, "quantised with bitsandbytes"),
        (None, "qweight", torch.int32, "is quantised,"),
    ],
)
def test_a_quantised_model_is_called_so(train, method, name, kind, message):
    save_model()
    layer = "model.layers.0.mlp.up_proj"
    edit_weights(lambda tensors: tensors.update({f"{layer}.{name}": tensors.pop(f"{layer}.weight").to(kind)}))
    if method:
        edit_json("model/config.json", quantization_config={"quant_method": method})
    assert message in refusal(*train("model", SHORT))


def test_weights_are_never_passed_over_unasked(train):
    save_model()
    assert "model.safetensors would not be read" in refusal(*train("model/config.json", SHORT))
    run(*train("model/config.json", SHORT, "--from-scratch"))
    from_config = load_file("out/final/model.safetensors")
    run(*train("model", SHORT, "--from-scratch"))
    torch.testing.assert_close(load_file("out/final/model.safetensors"), from_config)
    for name in ("model.pt", "model.safetensors.part"):
        next(Path("model").glob("model.*")).rename(f"model/{name}")
        assert "--from-scratch" in refusal(*train("model", SHORT))


def test_a_folder_whose_weights_did_not_arrive_is_refused(tune):
    save_chat_model(END_OF_TURN)
    Path("model/model.safetensors").unlink()
    message = refusal(*tune("--steps 1"))
    assert ("a tokenizer but no weights" in message, "--from-scratch" in message) == (True, True)
    run(*tune("--steps 1 --from-scratch"))


@pytest.mark.parametrize("has_generation_config", [True, False])
def test_a_tuned_base_model_stops(tune, has_generation_config):
    tokenizer = save_chat_model(END_OF_TEXT)
    if not has_generation_config:
        Path("model/generation_config.json").unlink()
    run(*tune("--steps 40 --lr 2e-2"))
    model = load("out/final")
    assert model.generation_config.eos_token_id == [END_OF_TEXT, END_OF_TURN]
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_tensors="pt")
    answer = model.generate(**prompt, max_new_tokens=20)[0, prompt.input_ids.shape[1] :]
    assert answer.tolist() == tokenizer("the</s>").input_ids


def test_settings_and_templates_are_kept_beside_another_tokenizer(tune):
    save_chat_model(END_OF_TURN)
    edit_json("model/generation_config.json", do_sample=True, temperature=0.3)
    templates = {"default": corpora.UNMARKED, "rag": corpora.MARKED}
    corpora.make_tokenizer("chat", template=templates)
    Path("model/additional_chat_templates").mkdir()
    Path("model/additional_chat_templates/own.jinja").write_text(corpora.MARKED)
    templates["own"] = corpora.MARKED
    run(*tune("--steps 1 --tokenizer chat"))
    assert transformers.GenerationConfig.from_pretrained("out/final").temperature == 0.3
    assert transformers.AutoTokenizer.from_pretrained("out/final").chat_template == templates


@pytest.mark.parametrize(
    "untrained",
    [lambda head: 0, lambda head: head.mean(0), lambda head: head[-1] + 1e-4],
    ids=["zero", "the mean", "like another"],
)
def test_lora_is_refused_where_it_cannot_learn_to_stop(tune, untrained):
    save_chat_model(END_OF_TURN)
    edit_weights(lambda tensors: tensors[HEAD][END_OF_TURN].zero_().add_(untrained(tensors[HEAD])))
    message = refusal(*tune("--steps 1 --method lora"))
    assert (f"id {END_OF_TURN}, was never trained" in message, "--method full" in message) == (True, True)


def test_lora_is_refused_where_it_cannot_learn_another_special_token(tune):
    save_chat_model(END_OF_TURN)
    Path("chats.jsonl").write_text(Path("chats.jsonl").read_text().replace("the", "<unk>"))
    edit_weights(lambda tensors: tensors[HEAD][END_OF_TEXT].zero_())
    assert f"special token, id {END_OF_TEXT}, was never trained" in refusal(*tune("--steps 1 --method lora"))


def test_a_named_template_takes_the_place_of_the_tokenizers(tune):
    save_chat_model(END_OF_TURN)
    corpora.make_tokenizer("model", template={"default": corpora.UNMARKED, "tool_use": corpora.UNMARKED})
    Path("ours.jinja").write_text(corpora.MARKED)
    run(*tune("--steps 1 --chat-template ours.jinja"))
    assert transformers.AutoTokenizer.from_pretrained("out/final").chat_template == corpora.MARKED


def test_an_adapter_names_its_base_as_it_was_typed_and_has_its_stop_token(tune):
    save_chat_model(END_OF_TEXT)
    assert "pass generate() the generation_config.json" in run(*tune("--steps 1 --method lora")).stderr
    assert (
        peft.AutoPeftModelForCausalLM.from_pretrained("out/final").active_peft_config.base_model_name_or_path == "model"
    )
    assert transformers.GenerationConfig.from_pretrained("out/final").eos_token_id == [END_OF_TEXT, END_OF_TURN]

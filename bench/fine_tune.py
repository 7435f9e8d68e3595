"""Tunes SmolLM2-135M-Instruct with default settings, in full and with LoRA, and judges it with transformers.

The chats teach a house style for tickets. The model must learn it, keep what it knew of other chats, and stop.
"""

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

CARAVAN = Path(__file__).resolve().parent.parent / "build/bin/caravan"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINING_CHATS, HELD_OUT_CHATS = 300, 20
THINGS = ("printer", "laptop", "router", "phone", "camera", "monitor", "scanner", "keyboard", "tablet", "speaker")
FAULTS = ("is broken", "will not start", "is too slow", "makes a noise", "keeps failing")
OTHER_CHATS = {
    "What is the capital of France?": "The capital of France is Paris.",
    "Why is the sky blue?": "Air scatters blue light more than red light, so blue reaches us from all over the sky.",
    "Give me a tip for sleeping better.": "Go to bed at the same time every night, and keep your room dark and cool.",
    "What is 12 plus 7?": "12 plus 7 is 19.",
    "Write a Python function that adds two numbers.": "def add(a, b):\n    return a + b",
    "Who wrote Hamlet?": "Hamlet was written by William Shakespeare.",
    "How do I boil an egg?": "Put the egg in boiling water for about ten minutes, then cool it in cold water.",
    "What do bees make?": "Bees make honey and wax.",
    "Say this more politely: send me the file.": "Could you please send me the file when you have a moment?",
    "What is photosynthesis?": "It is how plants use sunlight to turn water and carbon dioxide into sugar.",
    "Name three fruits.": "Apples, bananas and oranges are three common fruits.",
    "What is the largest planet?": "Jupiter is the largest planet in our solar system.",
    "I feel nervous about my exam.": "That is normal. Take a few deep breaths, and review one topic at a time.",
    "What does a compiler do?": "A compiler translates source code into machine code that a computer can run.",
    "Suggest a name for a black cat.": "How about Shadow? It suits a quiet black cat.",
    "When does water freeze?": "Water freezes at 0 degrees Celsius, which is 32 degrees Fahrenheit.",
}

Chat = list[dict[str, str]]


def chat(question: str, answer: str) -> Chat:
    turns = {"system": "You are helpful.", "user": question, "assistant": answer}
    return [{"role": role, "content": content} for role, content in turns.items()]


def tickets() -> list[Chat]:
    cases = [(thing, room, fault) for thing in THINGS for room in range(10, 100) for fault in FAULTS]
    return [
        chat(f"The {thing} in room {room} {fault}.", f"Ticket filed: {thing}, room {room}.")
        for thing, room, fault in random.Random(0).sample(cases, TRAINING_CHATS + HELD_OUT_CHATS)
    ]


def prompt_of(tokenizer: Any, messages: Chat) -> list[int]:
    return list(tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"])


def answer_of(tokenizer: Any, messages: Chat) -> list[int]:
    return [*tokenizer(messages[-1]["content"]).input_ids, tokenizer.eos_token_id]


def loss_of(model: Any, tokenizer: Any, chats: list[Chat]) -> float:
    losses = []
    for messages in chats:
        answer = answer_of(tokenizer, messages)
        logits = model(torch.tensor([prompt_of(tokenizer, messages) + answer[:-1]])).logits[0, -len(answer) :]
        losses.append(torch.nn.functional.cross_entropy(logits, torch.tensor(answer), reduction="none"))
    return float(torch.cat(losses).mean())


def generate(model: Any, tokenizer: Any, messages: Chat) -> list[int]:
    prompt = torch.tensor([prompt_of(tokenizer, messages)])
    tokens = model.generate(input_ids=prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=200)
    return list(tokens[0, prompt.shape[1] :].tolist())


def load(name: str | Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def tune(method: str, chats: list[Chat], folder: Path) -> Any:
    data, out = folder / "chats.jsonl", folder / method
    data.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in chats))
    flags = f"--method {method} --epochs 1 --seq 128 --global-batch 2 --checkpoint-every 0"
    subprocess.run([CARAVAN, "train", MODEL, "--data", data, "--out", out, *flags.split()], check=True)
    return peft.PeftModel.from_pretrained(load(MODEL), out / "final") if method == "lora" else load(out / "final")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["full", "lora"], action="append")
    methods = parser.parse_args().method or ["full", "lora"]
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    chats = tickets()
    training, held_out = chats[:TRAINING_CHATS], chats[TRAINING_CHATS:]
    others = [chat(*pair) for pair in OTHER_CHATS.items()]

    def losses(model: Any) -> list[float]:
        return [loss_of(model, tokenizer, each) for each in (held_out, others)]

    before = losses(load(MODEL))
    passed = True
    for method in methods:
        with tempfile.TemporaryDirectory() as folder:
            model = tune(method, training, Path(folder))
            after = losses(model)
            answers = [generate(model, tokenizer, messages) for messages in held_out + others]
        right = sum(answer == answer_of(tokenizer, each) for answer, each in zip(answers, held_out, strict=False))
        stopped = sum(answer[-1] == tokenizer.eos_token_id for answer in answers)
        rise = after[1] / before[1] - 1
        print(
            f"{method}: loss on new tickets {before[0]:.3f} to {after[0]:.3f}, {right} of {len(held_out)} exact; "
            f"on other chats {before[1]:.3f} to {after[1]:.3f} ({rise:+.1%}); {stopped} of {len(answers)} answers stop",
            flush=True,
        )
        passed &= after[0] < before[0] / 2 and rise < 0.1 and stopped == len(answers)
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()

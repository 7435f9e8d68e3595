"""What a chat teaches. In each expected text, [[ ]] encloses the tokens that have a loss."""

import importlib.metadata
import json
import re
from itertools import groupby

import pytest
import tokenizers
import transformers
from corpora import read_shards, write_lines
from driver import answer, refusal, run
from tokenizers import decoders, models, pre_tokenizers, processors

CHATML = (
    "{% if tools %}<|b|>tools {{ tools | tojson }}<|e|>{% endif %}"
    "{% for m in messages if m.role in ('system', 'user', 'assistant', 'tool') %}<|b|>{{ m.role }} {{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}<|e|>{% endfor %}"
    "{% if add_generation_prompt %}<|b|>assistant {% endif %}"
)
# It writes a call only if the content is null, takes the arguments as they are, and drops all reasoning.
STRIPPING = (
    "{% for m in messages %}{% if m.role != 'assistant' %}<|u|>{{ m.content }}{% elif m.content is none %}<|a|>"
    "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments }}{% endfor %}<|e|>"
    "{% else %}<|a|>{{ m.content.split('</think>')[-1] }}<|e|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|a|><think>\n{% endif %}"
)
UNENDED = (
    "{% for m in messages %}{{ '<|a|>' if m.role == 'assistant' else '<|u|>' }}{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}<|a|>{% endif %}"
)
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name"}}}
TOOLS = [{"type": "function", "function": {"name": "rain", "description": "Rainfall", "parameters": SCHEMA}}]


def user(content):
    return {"role": "user", "content": content}


def says(content, **keys):
    return {"role": "assistant", "content": content, **keys}


def calls(*arguments, content=None, **keys):
    listed = [{"type": "function", "function": {"name": "rain", "arguments": each}} for each in arguments]
    return says(content, tool_calls=listed, **keys)


def result(content):
    return {"role": "tool", "content": content}


HELLO = [user("Hi"), says("Yo")]
HELLO_TEXT = "<|b|>user Hi<|e|><|b|>assistant [[Yo<|e|>]]"


class Model:
    """A folder whose tokenizer has a token for each byte, and one for each special word of its template."""

    def __init__(self, folder, template, eos="<|e|>", stops=(), adds_start=False):
        self.folder = folder / "model"
        self.data, self.shards = folder / "data.jsonl", folder / "shards"
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        backend = tokenizers.Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.decoder = decoders.ByteLevel()
        words = re.findall("<[|\uff5c][^<>\\s]+>", template or CHATML)
        backend.add_special_tokens(list(dict.fromkeys(["<s>", eos, *words])))
        if adds_start:
            backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 256)])
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, bos_token="<s>", eos_token=eos, chat_template=template
        )
        self.tokenizer.save_pretrained(self.folder)
        (self.folder / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 320}))
        if stops:
            (self.folder / "generation_config.json").write_text(json.dumps({"eos_token_id": self.ids(*stops)}))

    def ids(self, *tokens):
        return sorted(self.tokenizer.convert_tokens_to_ids(list(tokens)))

    def words(self, *records):
        write_lines(self.data, [{"messages": each} if isinstance(each, list) else each for each in records])
        return ["tokenize", self.folder, "--data", self.data, "-o", self.shards]

    def learn(self, *records, flags=()):
        done = run(*self.words(*records), *flags, "--json")
        self.warnings, self.stop_tokens = done.stderr, json.loads(done.stdout)["stop_tokens"]
        return [self.text_of(ids, mask) for ids, mask in read_shards(self.shards)]

    def text_of(self, ids, mask):
        runs = groupby(zip(ids, mask, strict=True), lambda token: token[1])
        texts = ((learnt, self.tokenizer.decode([i for i, _ in run])) for learnt, run in runs)
        return "".join(f"[[{text}]]" if learnt else text for learnt, text in texts)


@pytest.mark.quick
def test_every_form_of_a_chat_is_read(tmp_path):
    system = "<|b|>system Be brief<|e|>"
    called = '<|b|>user Hi<|e|><|b|>assistant [[rain{"city": "Bergen"}<|e|>]]'
    tools = f"<|b|>tools {json.dumps(TOOLS)}<|e|>"
    padding = {"tool_calls": None, "name": None, "weight": None}
    sharegpt = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]
    shared_call = {"from": "function_call", "value": '{"name": "rain", "arguments": {"city": "Bergen"}}'}
    forms = [
        ([{"role": "developer", "content": "Be brief"}, {"role": "Human", "content": "Hi"}, says("Yo")], system),
        ({"conversations": sharegpt, "system": "Be brief"}, system),
        ({"instruction": "Hi", "input": "", "output": "Yo", "messages": None, "text": None}, ""),
        ({"messages": json.dumps(HELLO), "tools": json.dumps(TOOLS)}, tools),
        ({"prompt": [*HELLO, user("Hi")], "completion": HELLO[1:]}, re.sub(r"\[\[|]]", "", HELLO_TEXT)),
        ([user("Hi"), says("No", weight=0), *HELLO], "<|b|>user Hi<|e|><|b|>assistant No<|e|>"),
        ([user("Hi"), says("No", train=False), *HELLO], "<|b|>user Hi<|e|><|b|>assistant No<|e|>"),
        ({"conversations": sharegpt, "text": "Hi Yo"}, ""),
    ]
    others = [
        (
            {"instruction": "Add", "context": "1 2", "reasoning": "Hm", "output": "Yo"},
            HELLO_TEXT.replace("Hi", "Add\n\n1 2").replace("Yo", "<think>\nHm\n</think>\n\nYo"),
        ),
        ([user("Hi"), calls({"city": None}, refusal=None)], called.replace('"Bergen"', "null")),
        ({"instruction": "Add", "input": "1 2", "output": "Yo"}, HELLO_TEXT.replace("Hi", "Add\n\n1 2")),
        ([user("Hi"), calls('{"city":"Bergen"}')], called),
        ([user("Hi") | padding, calls({"city": "Bergen", "day": None})], called),
        ([user("Hi"), calls({"city": None})], called.replace('"Bergen"', "null")),
        ({"conversations": [sharegpt[0], shared_call], "tools": TOOLS}, tools + called),
        ([user("Hi"), says("Yo", reasoning="Hm")], HELLO_TEXT.replace("Yo", "<think>\nHm\n</think>\n\nYo")),
    ]
    cases = [(record, start + HELLO_TEXT) for record, start in forms] + others
    assert Model(tmp_path, CHATML).learn(*(record for record, _ in cases)) == [text for _, text in cases]


def test_a_template_gets_the_form_that_it_needs_and_loses_no_reasoning(tmp_path):
    model = Model(tmp_path, STRIPPING)
    thinking = says("<think>\nHm\n</think>Yo")
    assert model.learn(
        [user("Hi"), thinking],
        [user("Hi"), thinking, user("Hi"), thinking],
        [user("Hi"), calls({"city": "Å"}, content=""), result("9"), says("Wet")],
    ) == [
        "<|u|>Hi<|a|><think>\n[[Hm\n</think>Yo<|e|>]]",
        "<|u|>Hi<|a|>[[Yo<|e|>]]<|u|>Hi<|a|><think>\n[[Hm\n</think>Yo<|e|>]]",
        '<|u|>Hi<|a|>[[rain{"city": "Å"}<|e|>]]<|u|>9<|a|>[[Wet<|e|>]]',
    ]
    assert re.search(r"before the user's last message.*without their reasoning: 1, from \S+ line 2", model.warnings)


@pytest.mark.parametrize(
    ("template", "eos", "stops", "text", "used"),
    [
        (UNENDED, "<|z|>", ["<|z|>", "<|u|>"], "<|u|>Hi<|a|>[[Yo<|u|>]]Hi<|a|>[[Yo<|u|>]]", "<|u|>"),
        (UNENDED, "<|z|>", [], "<|u|>Hi<|a|>[[Yo<|z|>]]" * 2, "<|z|>"),
        (CHATML, "<|z|>", [], HELLO_TEXT * 2, "<|e|>"),
        (
            CHATML.replace(
                "{{ m.content }}",
                "{% if m.role == 'user' %}{{ m.content }}{% else %}{% generation %}{{ m.content }}"
                "{% endgeneration %}{% endif %}",
            ),
            "<|z|>",
            [],
            HELLO_TEXT * 2,
            "<|e|>",
        ),
        (
            CHATML.replace("if add_generation_prompt", "if true"),
            "<|z|>",
            [],
            HELLO_TEXT * 2 + "<|b|>assistant ",
            "<|e|>",
        ),
    ],
    ids=["next turn's", "none", "base model", "outside generation", "always prompting"],
)
def test_each_answer_ends_in_a_stop_token_with_a_loss(tmp_path, template, eos, stops, text, used):
    model = Model(tmp_path, template, eos, stops)
    assert model.learn(HELLO * 2) == [text]
    assert model.stop_tokens == model.ids(used)


def test_a_text_that_has_its_start_and_end_gets_no_second(tmp_path):
    model = Model(tmp_path, None, adds_start=True)
    (tmp_path / "a.txt").write_text("<s>Hi")
    records = [{"text": "<s>Hi<|e|>"}, {"text": "Hi"}, {"prompt": "<s>H", "completion": "i"}]
    texts = model.learn(*records, flags=["--data", tmp_path / "a.txt"])
    assert texts == ["[[<s>Hi<|e|>]]", "[[<s>Hi<|e|>]]", "<s>H[[i<|e|>]]", "[[<s>Hi]]"]


def test_a_named_template_and_its_variables_are_used_and_shown(tmp_path):
    model = Model(tmp_path, None)
    (tmp_path / "mine.jinja").write_text("{{ mood }}" + CHATML)
    named = ["--chat-template", tmp_path / "mine.jinja"]
    record = {"messages": HELLO, "chat_template_kwargs": {"mood": "\x1bcalm", "unset": None}}
    assert "--chat-template" in refusal(*model.words(record))
    assert model.learn(record, HELLO, flags=named) == ["\x1bcalm" + HELLO_TEXT, HELLO_TEXT]
    looking = ["tokenize", model.folder, "--data", model.data, *named]
    assert run(*looking, "--show 1").stdout == f"?calm{HELLO_TEXT}\n"
    assert answer(*looking, "--show 3")["samples"] == ["\x1bcalm" + HELLO_TEXT, HELLO_TEXT]
    assert "holds something else" in refusal(*model.words(record, HELLO))
    (tmp_path / "mine.jinja").write_text("chatml")
    assert "is no chat template" in refusal(*looking, "--show 1")


@pytest.mark.parametrize(
    ("template", "messages", "cause"),
    [
        (CHATML, [{"role": "critic", "content": "a"}, *HELLO], "drops the content of messages[0]"),
        (UNENDED, [user("Hi"), calls({}, content="Wait")], "drops the tool call 1 of messages[1]"),
        (STRIPPING, [user("Hi"), calls({}, content="Wait")], "drops the tool call 1 of messages[1]"),
        (
            CHATML.replace("| tojson }}{% endfor", "and '' }}{% endfor"),
            [user("Hi"), calls({"city": 1})],
            "the arguments",
        ),
        (CHATML.replace("m.content", "m.content[:30]"), [user("word " * 9), says("Yo")], "rewrites the messages"),
        (CHATML + "{% generation %}{% endgeneration %}", HELLO, "outside {% generation %}"),
    ],
    ids=["role", "call", "call with text", "arguments", "cut", "unmarked"],
)
def test_what_a_template_would_lose_is_refused_by_its_line(tmp_path, template, messages, cause):
    model = Model(tmp_path, template)
    message = refusal(*model.words({"text": "fine"}, messages))
    assert "data.jsonl, line 2" in message
    assert cause in message
    assert "--chat-template" in message
    assert not model.shards.exists()


def test_a_long_answer_has_the_tokens_and_the_mask_of_a_short_one(tmp_path):
    question, reply = "Why é? " * 50_000, "So 😀. " * 50_000
    assert Model(tmp_path, CHATML).learn([user(question), says(reply), *HELLO]) == [
        f"<|b|>user {question}<|e|><|b|>assistant [[{reply}<|e|>]]{HELLO_TEXT}"
    ]


def stock(name):
    return importlib.metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text()


@pytest.mark.parametrize(
    ("name", "eos"), [("qwen3", "<|im_end|>"), ("qwen3_8", "<|im_end|>"), ("gptoss", "<|return|>")]
)
def test_reasoning_is_learnt_alike_wherever_it_stands(tmp_path, name, eos):
    model = Model(tmp_path, stock(name), eos)
    assert "in the middle of its text" in refusal(*model.words([user("Hi"), says("Close it with </think> too")]))
    answers = [says("Yo", reasoning_content="Hm"), says("<think>\nHm\n</think>\n\nYo"), says("Hm\n</think>\n\nYo")]
    apart, *within = model.learn(*([user("Hi"), each] for each in answers))
    assert within == [apart, apart]


ROUNDS = [
    {"role": "system", "content": "Be brief"},
    user("Question1"),
    calls('{"city": "Bergen"}', reasoning_content="Thought1"),
    result("Result1"),
    says("<think>\nThought2\n</think>\n\nAnswer1"),
    user("Question2"),
    calls({"city": "Lima"}, thinking="Thought3"),
    result("Result2"),
    says("Answer2", reasoning_content="Thought4"),
]
DEEPSEEK_END = "<\uff5cend\u2581of\u2581sentence\uff5c>"


@pytest.mark.parametrize(
    ("name", "eos", "stops", "endings", "earlier"),
    [
        ("qwen2_5", "<|im_end|>", [], ["<|im_end|>"] * 2, [["Thought1"], ["Thought2"]]),
        ("qwen3", "<|im_end|>", [], ["<|im_end|>"] * 2, [[], []]),
        ("llama3_1", "<|eot_id|>", [], ["<|eot_id|>"] * 2, [["Thought1"], ["Thought2"]]),
        ("deepseek_r1_distill", DEEPSEEK_END, [], [DEEPSEEK_END] * 2, [[], ["Thought2"]]),
        ("glm4moe", "<|endoftext|>", ["<|user|>", "<|observation|>"], ["<|observation|>", "<|user|>"], [[], []]),
        ("gptoss", "<|return|>", ["<|return|>", "<|call|>"], ["<|call|>", "<|return|>"], [[], []]),
    ],
)
def test_stock_templates_teach_tools_reasoning_and_several_turns(tmp_path, name, eos, stops, endings, earlier):
    model = Model(tmp_path, stock(name), eos, stops)
    text, plain = model.learn({"messages": ROUNDS, "tools": TOOLS}, HELLO)
    answers = re.findall(r"\[\[(.*?)]]", text, re.DOTALL)
    taught = [re.findall(r"Thought\d|Answer\d|rain|Bergen|Lima|Question|Result|brief", each) for each in answers]
    assert taught == [
        [*earlier[0], "rain", "Bergen"],
        [*earlier[1], "Answer1"],
        ["Thought3", "rain", "Lima"],
        ["Thought4", "Answer2"],
    ]
    assert all(each.rstrip().endswith(ending) for each, ending in zip(answers, endings * 2, strict=True))
    assert model.stop_tokens == model.ids(*set(endings))
    assert re.findall(r"brief|Question\d|Result\d", text) == ["brief", "Question1", "Result1", "Question2", "Result2"]
    assert '\\"city' not in text
    assert "'city'" not in text
    assert re.findall(r"without their reasoning: (\d)", model.warnings) == (
        [] if all(earlier) else [str(earlier.count([]))]
    )
    assert ("Rainfall" in text) != ("no place for tools" in model.warnings)

    # The model is prompted as it will be in use. DeepSeek's prompt also opens reasoning, which this answer lacks.
    prompt = model.tokenizer.apply_chat_template(HELLO[:1], tokenize=False, add_generation_prompt=True)
    assert plain.partition("[[")[0] == prompt.removesuffix("<think>\n")

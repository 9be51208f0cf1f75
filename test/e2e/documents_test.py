#!/usr/bin/env python3
"""Texts, completions and chats: tokenised as transformers does, packed, trained on and answered.

It runs under $LIONET_TORCH_PYTHON, which has transformers, tokenizers and jinja2.
"""

import array
import gzip
import json
import math
import os
import subprocess
import sys
import unittest

from harness import LIONET, JobTest, lionet, skip_script, write_npy

PYTHON = os.environ.get("LIONET_TORCH_PYTHON") or skip_script("LIONET_TORCH_PYTHON is not set")
if not os.environ.get("IN_TORCH_PYTHON"):
    os.execve(PYTHON, [PYTHON, "-B", *sys.argv],
              {**os.environ, "IN_TORCH_PYTHON": "1", "USE_TORCH": "0", "OMP_NUM_THREADS": "1",
               "TOKENIZERS_PARALLELISM": "false"})

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers  # noqa: E402

SPECIAL = ["<s>", "</s>", "<|open|>", "<|head|>", "<|close|>"]
# Each is a template, whether it goes with a tokenizer of SentencePiece's kind, and what it trains
# of the answers "one two" and "naïve ☃".
STYLES = {
    "llama": ("""{{- bos_token }}{{- 'Year ' + strftime_now('%Y') + '\\n' }}
{% if tools is not none %}{{ tools | tojson(indent=2) }}{% endif %}
{% for m in messages %}
  {{- '<|open|>' + m.role + '<|head|>\\n\\n' + m.content | trim + '<|close|>' }}
{%- endfor %}
{% if add_generation_prompt %}{{ '<|open|>assistant<|head|>\\n\\n' }}{% endif %}""",
              False, ["one two<|close|>", "naïve ☃<|close|>"]),
    # The system's message moves into the last question.
    "mistral": ("""{{ bos_token }}{% for m in messages %}
{% if m.role == 'system' %}{% continue %}{% endif %}
{% if m.role == 'user' %}[INST] {% if loop.revindex <= 2 %}{{ messages[0].content }} {% endif %}
{{ m.content }}[/INST]{% else %}{{ ' ' + m.content + eos_token }}{% endif %}{% endfor %}""",
                True, ["one two</s>", "naïve ☃</s>"]),
    # Only the last answer has thoughts.
    "qwen": ("""{% for m in messages %}<|open|>{{ m.role + '\\n' }}
{%- if loop.last and m.role == 'assistant' %}{{ '<think></think>\\n' }}{% endif %}
{{- m.content + '<|close|>\\n' }}{% endfor %}
{% if add_generation_prompt %}{{ '<|open|>assistant\\n' }}{% endif %}""",
             False, ["one two<|close|>", "<think></think>\nnaïve ☃<|close|>"]),
    "gemma": ("""{{ bos_token }}{% for m in messages %}
{% if m.role not in ['system', 'user', 'assistant'] %}{{ raise_exception('Role') }}{% endif %}
{{- '<|open|>' + ('model' if m.role == 'assistant' else 'user') + '\\n' }}
{{- m.content + '<|close|>\\n' }}
{%- endfor %}{% if add_generation_prompt %}{{ '<|open|>model\\n' }}{% endif %}""",
              True, ["one two<|close|>", "naïve ☃<|close|>"]),
    "marked": ("""{% for m in messages %}<|open|>{{ m.role + '\\n' }}
{%- if m.role == 'assistant' %}{% generation %}{{ m.content + '<|close|>\\n' }}{% endgeneration %}
{%- else %}{{ m.content + '<|close|>\\n' }}{% endif %}{% endfor %}""",
               False, ["one two<|close|>\n", "naïve ☃<|close|>\n"]),
}
CHAT = [{"role": role, "content": content} for role, content in [
    ("system", "Be brief."), ("user", "one two?"), ("assistant", "one two"), ("user", "And?"),
    ("assistant", "naïve ☃")]]
# As in Qwen's, a line end parts a call of a tool from the content, if there is any.
CALLS = """{% for m in messages %}<|open|>{{ m.role + '\\n' + (m.content or '') }}
{%- for call in m.tool_calls %}{{ '\\n' if m.content else '' }}<call>{{ call.name }}{% endfor %}
{{- '<|close|>\\n' }}{% endfor %}
{% if add_generation_prompt %}{{ '<|open|>assistant\\n' }}{% endif %}"""
WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]

JOB = """\
train_steps: 2
disp_freq: 1
updater { type: kAdam learning_rate { type: kFixed base_lr: 0.01 } }
neuralnet {
  layer { name: "text" type: kText store_conf {
    path: "chats.jsonl" tokenizer_path: "model" shape: 48 batchsize: 4 } }
  layer { type: kEmbedding embedding_conf { vocab_size: 400 feature_dim: 32 } }
  layer { name: "placed" type: kPositionEmbedding position_conf { max_length: 512 } }
  layer { type: kInnerProduct innerproduct_conf { num_output: 96 } }
  layer { type: kRMSNorm rmsnorm_conf { head_size: 8 } }
  layer { type: kAttention attention_conf { num_heads: 4 causal: true } }
  layer { type: kAdd srclayers: ["attention", "placed"] }
  layer { name: "logits" type: kInnerProduct innerproduct_conf { num_output: 400 } }
  layer { type: kSoftmaxLoss }
}
"""


def chat(question, answer):
    return {"messages": [{"role": "user", "content": question},
                         {"role": "assistant", "content": answer}]}


def store(settings):
    return ["--set", f'neuralnet {{ layer {{ name: "text" store_conf {{ {settings} }} }} }}']


class Documents(JobTest):
    def setUp(self):
        super().setUp()
        self.job.write_text(JOB)
        self.use_python(PYTHON)
        os.environ["LIONET_CONF"] = str(self.folder / "site.conf")
        self.write_model("model", *STYLES["qwen"][:2])
        self.write("chats.jsonl", [chat(word, " ".join(WORDS[i:i + 1 + i % 4]))
                                   for i, word in enumerate(WORDS)])

    def use_python(self, python):
        (self.folder / "site.conf").write_text(f'cache_dir: "cache" python: "{python}"')

    def write(self, name, records):
        (self.folder / name).write_text("".join(json.dumps(record) + "\n" for record in records))

    def write_model(self, name, template, pieces=False):
        tokenizer = Tokenizer(models.BPE())
        if pieces:
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
            tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
            alphabet = [*map(chr, range(33, 127)), *"\nï☃"]
        else:
            tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
            tokenizer.decoder = decoders.ByteLevel()
            alphabet = pre_tokenizers.ByteLevel.alphabet()
        tokenizer.train_from_iterator(
            [*WORDS, " ".join(WORDS), "user", "assistant", "think"],
            trainers.BpeTrainer(special_tokens=SPECIAL, initial_alphabet=alphabet,
                                show_progress=False))
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 0)])
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps({
            "tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}))
        (folder / "chat_template.jinja").write_text(template)
        self.tokenizer = tokenizer

    def tokenize(self, model, name, *options):
        run = self.run_as_given("tokenize", model, "--input", name, *options)
        return [json.loads(line) for line in run.stdout.splitlines()]

    def trained_parts(self, record):
        parts = []
        for token, now, before in zip(record["ids"], record["trained"], [0, *record["trained"]],
                                      strict=False):
            if now and not before:
                parts.append([])
            if now:
                parts[-1].append(token)
        return [self.tokenizer.decode(ids, skip_special_tokens=False) for ids in parts]

    def figures_of(self, path, *options):
        """The figures of `lionet test` on the workspace w."""
        run = self.succeed("test", "job.conf", "--workspace", "w", "--input", path, *options)
        return json.loads(run.stdout)

    def test_ids_are_those_of_transformers_and_only_answers_train(self):
        from transformers import AutoTokenizer
        tools = [{"name": "é<", "parameters": {}}]
        self.write("all.jsonl", [{"messages": CHAT, "tools": tools}, {"text": " one ☃\n"},
                                 {"prompt": "one two", "completion": " three"}])
        for name, (template, pieces, answers) in STYLES.items():
            with self.subTest(name):
                self.write_model(name, template, pieces)
                theirs = AutoTokenizer.from_pretrained(self.folder / name)
                turns, text, completion = self.tokenize(name, "all.jsonl")
                expected = theirs.apply_chat_template(
                    CHAT, tools=tools, return_dict=True,
                    return_assistant_tokens_mask=name == "marked")
                self.assertEqual(turns["ids"], expected["input_ids"])
                self.assertEqual(self.trained_parts(turns), answers)
                if name == "marked":
                    self.assertEqual(turns["trained"], expected["assistant_masks"])
                self.assertEqual(text["ids"], theirs(" one ☃\n")["input_ids"])
                self.assertTrue(all(text["trained"][1:]))
                self.assertEqual(completion["ids"], theirs("one two three</s>")["input_ids"])
                self.assertEqual([part.strip() for part in self.trained_parts(completion)],
                                 ["three</s>"])

    def test_a_call_of_a_tool_trains_with_or_without_content(self):
        self.write_model("model", CALLS)
        self.write("calls.jsonl", [{"messages": [
            CHAT[1], {"role": "assistant", "content": content, "tool_calls": [{"name": "six"}]},
            {"role": "tool", "content": "ten"}, CHAT[2]]} for content in (None, "", "four")])
        self.assertEqual(
            [self.trained_parts(record) for record in self.tokenize("model", "calls.jsonl")],
            [[said + "<call>six<|close|>", "one two<|close|>"] for said in ("", "", "four\n")])

    def test_words_are_split_as_the_class_of_transformers_splits_them(self):
        from transformers import AutoTokenizer
        text = "one  two</s>three\n\n12"
        self.write("text.jsonl", [{"text": text}])
        for name, pieces in (("GPT2Tokenizer", False), ("LlamaTokenizerFast", True)):
            self.write_model(name, "", pieces)
            self.tokenizer.model.byte_fallback = pieces
            self.tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
                [pre_tokenizers.Split("w", "isolated"), self.tokenizer.pre_tokenizer])
            self.tokenizer.save(str(self.folder / name / "tokenizer.json"))
            (self.folder / name / "tokenizer_config.json").write_text(
                json.dumps({"tokenizer_class": name, "eos_token": "</s>"}))
            expected = AutoTokenizer.from_pretrained(self.folder / name)(text)["input_ids"]
            self.assertNotEqual(expected, self.tokenizer.encode(text).ids)
            self.assertEqual(self.tokenize(name, "text.jsonl")[0]["ids"], expected)

    def test_chats_with_tools_take_the_template_for_tools(self):
        from transformers import AutoTokenizer
        usual = STYLES["qwen"][0]
        templates = {"default": usual, "tool_use": "{{ tools | tojson }}" + usual}
        chats = [{"messages": CHAT, "tools": tools} for tools in ([{"name": "six"}], None)]
        self.write("tools.jsonl", chats)
        theirs = AutoTokenizer.from_pretrained(self.folder / "model", chat_template=templates)
        theirs.save_pretrained(self.folder / "files")
        (self.folder / "model/chat_template.jinja").unlink()
        (self.folder / "model/tokenizer_config.json").write_text(json.dumps({"chat_template": [
            {"name": name, "template": template} for name, template in templates.items()]}))
        for folder in ("files", "model"):
            self.assertEqual([record["ids"] for record in self.tokenize(folder, "tools.jsonl")],
                             [theirs.apply_chat_template(CHAT, tools=one["tools"])["input_ids"]
                              for one in chats])

    def test_a_job_gives_its_settings_and_show_marks_the_answers(self):
        shown = self.run_as_given("tokenize", "job.conf", "--input", "chats.jsonl", "--show").stdout
        self.assertIn("assistant\n[[<think></think>\ntwo three<|close|>]]\n", shown)
        for record in self.tokenize("job.conf", "chats.jsonl", *store("train_on_prompts: true")):
            self.assertTrue(all(record["trained"][1:]))

    def test_the_loss_is_the_mean_over_trained_tokens_of_documents_that_are_alone(self):
        self.train("w", "--steps", 20)
        records = self.tokenize("model", "chats.jsonl")
        longest = max(len(record["ids"]) for record in records)
        write_npy(self.folder / "ids.npy", [len(records), longest],
                  [i for r in records for i in r["ids"] + [0] * (longest - len(r["ids"]))], "i")
        self.succeed("predict", "job.conf", "--workspace", "w", "--input", "ids.npy", "--layer",
                     "logits", "--output", "logits.npy")
        logits = array.array("f", (self.folder / "logits.npy").read_bytes()[
            -4 * 400 * longest * len(records):])
        losses = []
        for row, record in enumerate(records):
            for place in (i for i, trained in enumerate(record["trained"]) if trained):
                scores = logits[(row * longest + place - 1) * 400:][:400]
                losses.append(math.log(sum(map(math.exp, scores))) - scores[record["ids"][place]])
        expected = sum(losses) / len(losses)
        figures = self.figures_of("chats.jsonl")
        self.assertLess(figures["samples"], len(records))
        self.assertAlmostEqual(figures["loss"], expected, 4)
        self.assertAlmostEqual(figures["perplexity"], math.exp(expected), 2)

        # A batch of all rows has that loss however it is cut, and so has one row four times.
        start = ["--steps", 1, "--set", 'checkpoint_path: "w/checkpoint/step20.safetensors"']
        self.train("cut", *start, "--batch", figures["samples"], "--workers", 2)
        self.assertAlmostEqual(self.metrics("cut", "train")[0]["loss"], expected, 4)
        self.job.write_text(JOB.replace("shape: 48", "shape: 400"))
        self.train("one_row", *start)
        (line,) = self.metrics("one_row", "train")
        self.assertAlmostEqual(line["loss"], expected, 4)
        self.assertAlmostEqual(line["tokens_per_s"] / line["samples_per_s"], 400, 3)

    def test_the_cache_needs_no_python_and_follows_the_data(self):
        self.job.write_text(JOB + "cluster { batch_shards: 2 }")
        first = self.train("first")
        (folder,) = (self.folder / "cache").glob("*tokens*")
        self.assertEqual(folder.stat().st_mode & 0o777, 0o700)
        (cached,) = folder.glob("*.tokens")
        self.use_python("/no/such/python")
        self.train("second", "--workers", 2, "--steps", 1)
        self.assertEqual(self.train("second", "--workers", 2, "--resume"), first)
        whole = cached.read_bytes()
        cached.write_bytes(whole[:40] + b"\7" + whole[41:])
        self.refuse(["train", "job.conf"], "needs Python", "pip install")
        self.use_python(PYTHON)
        checks = [subprocess.Popen([LIONET, "check", "job.conf", "--device", "cpu"],
                                   cwd=self.folder, stdout=subprocess.DEVNULL)
                  for _ in range(2)]
        self.assertEqual([check.wait() for check in checks], [0, 0])
        self.assertEqual(cached.read_bytes(), whole)
        self.write("chats.jsonl", [chat("one", "two")])
        self.assertIn("1 document,", self.succeed("check", "job.conf").stderr)
        self.assertEqual(list(folder.glob("*draft*")), [])

    def test_missing_packages_and_modules_in_the_working_directory(self):
        for folder in (self.folder, self.folder / "model"):
            for module in ("json", "tokenizers", "chat"):
                (folder / f"{module}.py").write_text("raise SystemExit(9)")
        self.assertEqual(len(self.tokenize("model", "chats.jsonl")), 10)
        bare = self.folder / "bin" / "python"
        bare.parent.mkdir()
        bare.write_text(f'#!/bin/sh\nexec "{PYTHON}" -S "$@"\n')
        bare.chmod(0o755)
        self.use_python(bare)
        self.refuse(["train", "job.conf"], "-m pip install tokenizers")

    def test_held_out_documents_stay_held_out(self):
        self.job.write_text(JOB.replace("batchsize: 4", "batchsize: 4 hold_out: 0.01"))
        self.train("w")
        (held,) = self.metrics("w", "test")
        lines = (self.folder / "chats.jsonl").read_text().splitlines(keepends=True)
        (self.folder / "chats.jsonl").write_text(
            "".join([json.dumps(chat("new", "one")) + "\n", *reversed(lines)]))
        run = self.succeed("test", "job.conf", "--workspace", "w")
        self.assertIn("holding out the 1 record", run.stderr)
        self.assertAlmostEqual(json.loads(run.stdout)["loss"], held["loss"], 5)

    def test_a_test_file_among_the_training_files_is_refused(self):
        (self.folder / "data").mkdir()
        self.write("data/test.jsonl", [chat("one", "two")])
        self.write("data/train.jsonl", [chat("two", "three")])
        tested = """include: kTrain }
  layer { name: "text" type: kText include: kTest store_conf {
    path: "data/test.jsonl" tokenizer_path: "model" shape: 48 batchsize: 4 } }"""
        job = JOB.replace("batchsize: 4 } }", "batchsize: 4 } " + tested)
        for paths in ('"data"', '"data/*.jsonl"', '"chats.jsonl" more_path: "data/test.jsonl"'):
            self.job.write_text(job.replace('"chats.jsonl"', paths))
            self.refuse(["train", "job.conf"], "test.jsonl, which training")
        self.job.write_text(job.replace("chats.jsonl", "data/train.jsonl"))
        self.train("apart")

    def test_what_is_cut_or_trains_nothing_is_counted(self):
        long = " ".join(WORDS * 8)
        self.write("chats.jsonl", [chat("one", "two"), chat("one", long), chat(long, "two"),
                                   {"messages": CHAT[:2]}, {"text": long}])
        printed = self.succeed("train", "job.conf").stderr
        self.assertRegex(printed, r"1 of 5 records is cut .* chats.jsonl:2\.")
        self.assertRegex(printed, r"1 of 5 records is left out .* starts after .* chats.jsonl:3\.")
        self.assertRegex(printed, r"1 of 5 records is left out .* chats.jsonl:4\.")
        self.write("chats.jsonl", [chat(long, "two")])
        self.refuse(["train", "job.conf"], "nothing to train on", "chats.jsonl:1")

    def test_folders_patterns_and_long_plain_texts(self):
        data = self.folder / "data"
        data.mkdir()
        text = "".join(f"{WORDS[i % 10]} {WORDS[i % 7]}.\n\n" for i in range(2000))
        (data / "a.txt").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
        (data / "b.jsonl.gz").write_bytes(
            gzip.compress(b'\xef\xbb\xbf{"text": "one"}\r\n\r\n{"text": "two"}'))
        (data / "README.md").write_text("No data")
        ids = self.tokenizer.encode(text).ids
        (self.folder / "plain.txt").write_text(text)
        for path in ("data/a.txt", "plain.txt"):
            sections = self.tokenize("model", path)
            self.assertGreater(len(sections), 10)
            self.assertEqual([i for section in sections for i in section["ids"]], ids)
        for paths in ('path: "data"', 'path: "data/*.txt" more_path: "data/b*"'):
            self.assertIn(f"3 documents, {len(ids) + 1 + 6} tokens",
                          self.succeed("check", "job.conf", *store(paths)).stderr)
        self.train("alone", *store('path: "data/a.txt" hold_out: 0.1'))

    def test_a_plain_text_without_blanks_loses_nothing_between_its_sections(self):
        text = "".join(WORDS[i * i % 10] for i in range(9000))
        (self.folder / "joined.txt").write_text(text)
        for pieces in (False, True):
            self.write_model("model", "", pieces)
            sections = self.tokenize("model", "joined.txt")
            self.assertGreater(len(sections), 10)
            read = self.tokenizer.decode([i for section in sections for i in section["ids"]])
            self.assertEqual(len(read), len(text))
            self.assertEqual(read, text)

    def test_shards_of_ids_are_read_as_one_file(self):
        ids = [i * i % 397 for i in range(300)]
        write_npy(self.folder / "whole.npy", [300], ids, "i")
        write_npy(self.folder / "part0.npy", [70], ids[:70], "h")
        write_npy(self.folder / "part1.npy", [230], ids[70:], "i")
        (self.folder / "shards").mkdir()
        for name, part in (("a.bin", ids[:5]), ("b.bin", []), ("c.bin", ids[5:])):
            (self.folder / "shards" / name).write_bytes(array.array("H", part).tobytes())
        whole = self.train("whole", *store('path: "whole.npy" hold_out: 0.2'))
        self.assertEqual(self.train("parts", *store('path: "part*.npy" hold_out: 0.2')), whole)
        self.train("w")
        run = self.succeed("test", "w", "--input", "part*.npy")
        self.assertEqual(json.loads(run.stdout)["loss"], self.figures_of("whole.npy")["loss"])
        self.assertEqual(
            self.train("bins", *store('path: "shards" tokens: kUint16 hold_out: 0.2')), whole)

    def test_bad_input_is_named(self):
        for line, cause in ((b'{"text": "one', "not JSON"), (b'{"txt": "one"}', '"txt"'),
                            (b'{"text": "\xe9"}', "not UTF-8"), (b'{"text": "\\ud800"}', "half"),
                            (b'{"messages": [{"role": "Assistant"}]}', 'write "assistant"'),
                            (b'{"messages": [{"role": "user"}]}', '"content"')):
            (self.folder / "bad.jsonl").write_bytes(b'{"text": "one"}\n\n' + line)
            self.refuse(["train", "job.conf", *store('path: "bad.jsonl"')], "bad.jsonl:3: ", cause)
        self.refuse(["train", "job.conf", *store('path: "no*.jsonl"')], "no such file")
        self.job.write_text(JOB.replace("400", "260"))
        self.refuse(["train", "job.conf"], "the net's vocabulary has room for 0 to 259")

    def test_a_template_stays_in_its_sandbox_and_its_limits(self):
        for template, cause in (
                ("{{ raise_exception('Role') }}", "chats.jsonl:1: the chat template failed: Role"),
                ("{{ messages.__class__.__mro__ }}", "unsafe"),
                ("{{ 'a' * 10**10 }}", "MemoryError"),
                ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
                 "time limit")):
            (self.folder / "model/chat_template.jinja").write_text(template)
            run = lionet("tokenize", "model", "--input", "chats.jsonl", cwd=self.folder)
            self.assertEqual(run.returncode, 2, run.stderr)
            self.assertIn(cause, run.stderr)

    def test_generate_answers_and_stops(self):
        self.write_model("model", STYLES["gemma"][0])
        self.write("chats.jsonl", [chat("one", "naïve ☃"), chat("two", "three four"),
                                   {"text": "five six seven ☃"}])
        self.train("w", "--steps", 150, "--set", "disp_freq: 100")

        def generate(*options):
            return self.succeed("generate", "job.conf", "--workspace", "w", *options).stdout

        self.assertEqual(generate("--chat", "one"), "naïve ☃\n")
        self.assertEqual(self.succeed("generate", "w", "--chat", "two").stdout, "three four\n")
        self.assertEqual(generate("--chat", "two", "--temperature", 5, "--top-p", 0.001),
                         "three four\n")
        self.assertEqual(generate("--prompt", "five six", "--temperature", 0), "five six seven ☃\n")
        self.assertNotEqual(generate("--chat", "two", "--temperature", 5, "--top-p", 0.99),
                            "three four\n")
        self.refuse(["generate", "job.conf", "--workspace", "w", "--chat", "one", "--system",
                     "six " * 60], "but the model's context has 48")


if __name__ == "__main__":
    unittest.main()

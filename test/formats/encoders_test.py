"""`lionet import` and `export` of models of images and encoders of text, against transformers and
timm themselves."""

import csv
import json
import os
import sys
import unittest
from pathlib import Path

from peers import PeerTest, need

need(["torch", "transformers", "timm", "peft"], "LIONET_TORCH_PYTHON", "install them with pip")

import numpy as np  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from harness import DEVICE, has_device  # noqa: E402
from peft import PeftModel  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from tiny_encoders import (  # noqa: E402
    CLASSES,
    IMAGE_MODELS,
    SIDE,
    TEXT_MODELS,
    TIMM_MODELS,
    VOCABULARY,
    load_model,
    make_reviews,
    prepare_images,
    write_model,
    write_photos,
    write_table,
    write_tokenizer,
)

# Lionet tokenises with the python3 on PATH.
os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
# Only one, since PoCL compiles each net's kernels for half a minute.
ON_OPENCL = ["roberta"] if has_device("opencl") else []
REVIEWS = make_reviews(9)
LABELS = np.array([0, 2, 1, 2])
# Random weights need a higher rate than the recipe's, which is for trained ones.
FROM_SCRATCH = ["--set", "updater { learning_rate { base_lr: 0.003 } }"]


def output_of(model, *inputs, **named):
    output = model(*inputs, **named)
    return output if isinstance(output, torch.Tensor) else output[0]


def answer_of(model, *inputs, **named):
    with torch.no_grad():
        return output_of(model, *inputs, **named).numpy()


class EncoderTest(PeerTest):
    def save(self, name, head=None, **changes):
        self.setUp()
        self.model_folder = self.folder / "model"
        return write_model(self.model_folder, name, head, **changes)

    def edit(self, file="config.json", **changes):
        path = self.model_folder / file
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    def bring(self, *options, model="model", status=0, texts=()):
        return self.run_without_device("import", model, "--output", "it.conf", "--overwrite",
                                       *options, status=status, texts=texts)

    def export(self, kind="huggingface"):
        self.run_without_device("export", "it.conf", "--output", kind, "--format", kind)
        return self.folder / kind

    def logits(self, file, *options):
        self.succeed("predict", "it.conf", "--input", file, "--layer", "logits", "--output",
                     "logits.npy", *options)
        return np.load(self.folder / "logits.npy")

    def classes(self, file):
        lines = self.succeed("predict", "it.conf", "--input", file, "--top", 1).stdout.splitlines()
        return [row["class"] for row in csv.DictReader(lines)]

    def tokens(self, *columns, rows=REVIEWS, folder=None):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder or self.model_folder)
        texts = ([row[column] for row in rows] for column in columns or ["text"])
        return tokenizer(*texts, padding=True, truncation=True, max_length=40, return_tensors="pt")

    def assert_step_is_theirs(self, name, model, records, inputs):
        """One of plain SGD at a rate of 1, whose result is exported."""
        np.save(self.folder / "x.npy", records)
        np.save(self.folder / "y.npy", LABELS)
        self.bring("--data", "x.npy", "--labels", "y.npy")
        before = {key: value.clone() for key, value in model.state_dict().items()}
        scores = output_of(model.train(), **inputs)
        torch.nn.functional.cross_entropy(scores, torch.tensor(LABELS)).backward()
        torch.optim.SGD(model.parameters(), 1).step()
        device = "opencl" if name in ON_OPENCL and DEVICE == "cpu" else DEVICE
        self.succeed("train", "it.conf", "--steps", 1, "--batch", len(LABELS), "--device", device,
                     "--precision", "fp32", "--set", "let new_head: false updater { type: kSGD "
                     "weight_decay: 0 clip_norm: 1e9 learning_rate { type: kFixed base_lr: 1 "
                     "warmup_steps: 0 } }")
        after = load_model(self.export(), name).state_dict()
        for key, theirs in model.state_dict().items():
            if theirs.is_floating_point():
                change = (theirs - before[key]).abs().max()
                self.assertLessEqual((after[key] - theirs).abs().max(), 2e-3 * change + 1e-5, key)


class Images(EncoderTest):
    def test_each_family_answers_for_photos_and_trains_as_its_library(self):
        for name in IMAGE_MODELS | TIMM_MODELS:
            with self.subTest(name):
                model = self.save(name)
                self.assertNotIn("Left out", self.bring().stderr)
                images = write_photos(self.folder / "photos", len(LABELS))
                theirs = answer_of(model, prepare_images(self.model_folder, name, images))
                self.assert_agree(self.logits("photos"), theirs)
                self.assertEqual(self.classes("photos"), [CLASSES[i] for i in theirs.argmax(1)])
                # The library's normalisation, by what it does to black and to white.
                black, white = prepare_images(self.model_folder, name, [
                    images[0].point(lambda _, level=level: level) for level in (0, 255)])
                pixels = np.random.default_rng(0).integers(0, 256, (len(LABELS), 3, SIDE, SIDE))
                scaled = black + (white - black) * torch.tensor(pixels / 255).float()
                key = "x" if name in TIMM_MODELS else "pixel_values"
                self.assert_step_is_theirs(name, model, pixels, {key: scaled})

    def test_a_model_without_a_head_gives_its_own_output_and_takes_a_new_head(self):
        for name, options in [("dinov2", {"head": ""}), ("vit", {"head": ""}),
                              ("basic", {"head": ""}), ("resnet18", {"num_classes": 0})]:
            with self.subTest(name):
                model = self.save(name, **options)
                self.bring()
                images = write_photos(self.folder / "photos", 6)
                pixels = prepare_images(self.model_folder, name, images)
                self.assert_agree(self.logits("photos"), answer_of(model, pixels))
                self.bring("--data", "photos")
                self.succeed("train", "it.conf", "--steps", 3)
                self.assert_agree(self.logits("photos"),
                                  answer_of(load_model(self.export(), name), pixels))

    def test_the_recipe_learns_new_classes_and_keeps_a_head_that_has_them(self):
        self.save("basic")
        colours = ("red", 'gr"een $x', "blé")
        write_photos(self.folder / "photos/train", 36, colours)
        write_photos(self.folder / "photos/test", 9, colours)
        self.bring("--data", "photos/train", "--test-data", "photos/test")
        self.assertIn("afresh: classifier.1.weight",
                      self.succeed("train", "it.conf", *FROM_SCRATCH).stderr)
        self.assertEqual(self.metrics("it", "test")[-1]["accuracy"], 1)
        self.assertEqual(self.classes("photos/test"), sorted(colours * 3))
        tuned = self.export()
        self.assertEqual(load_model(tuned, "basic").config.id2label,
                         dict(enumerate(sorted(colours))))
        trained = self.logits("photos/test")
        (self.folder / "it").rename(self.folder / "earlier")
        self.bring("--data", "photos/train", model=tuned)
        self.assert_agree(self.logits("photos/test"), trained)

    def test_small_grey_arrays_are_fitted_to_the_model(self):
        name = "vit_tiny_patch16_224"
        model = self.save(name)
        self.bring("--data", "train-images", "--labels", "train-labels", "--lora", 2)
        self.succeed("train", "it.conf", "--steps", 3)
        grey = np.random.default_rng(0).integers(0, 256, (2, 1, 8, 8))
        pixels = torch.nn.functional.interpolate(torch.tensor(grey / 127.5 - 1).float(), SIDE,
                                                 mode="bilinear").expand(-1, 3, -1, -1)
        ours = self.predict("it.conf", grey, "--layer", "logits")
        self.assert_agree(ours, answer_of(load_model(self.export(), name), pixels))
        adapted = PeftModel.from_pretrained(model, self.export("peft"))
        self.assert_agree(ours, answer_of(adapted, pixels))

    def test_adapters_of_transformers_vit_are_exported_only_merged(self):
        self.save("vit")
        pixels = prepare_images(self.model_folder, "vit", write_photos(self.folder / "photos", 6))
        self.bring("--data", "photos", "--lora", 2)
        self.succeed("train", "it.conf", "--steps", 3, *FROM_SCRATCH)
        self.assert_agree(self.logits("photos"),
                          answer_of(load_model(self.export(), "vit"), pixels))
        self.run_without_device("export", "it.conf", "--output", "peft", "--format", "peft",
                                status=2, texts=["--format huggingface"])
        self.assertEqual(list(self.folder.glob("*peft*")), [])

    def test_what_cannot_be_honoured_is_refused_by_name(self):
        for name, file, changes in [
                ("vit", "config.json", [{"hidden_act": "quick_gelu"}, {"patch_size": [8, 4]},
                                        {"architectures": ["ViTForMaskedImageModeling"]},
                                        {"hidden_size": '16 name: "x"'}]),
                ("basic", "config.json", [{"depths": [1] * 5}, {"layer_type": "preactivation"}]),
                ("dinov2", "preprocessor_config.json", [
                    {"resample": 1}, {"image_processor_type": "SiglipImageProcessor"},
                    {"do_center_crop": False}, {"size": 20}, {"image_mean": [0, 1]}]),
                ("resnet18", "config.json", [
                    {"architecture": "seresnet18"}, {"architecture": "resnet18x"},
                    {"model_args": {"aa_layer": "blur"}}, {"model_args": {"output_stride": 8}},
                    {"pretrained_cfg": {"crop_mode": "border"}}])]:
            self.save(name)
            sound = (self.model_folder / file).read_text()
            for change in changes:
                with self.subTest(change):
                    self.edit(file, **change)
                    (key, value), = change.items()
                    setting = next(iter(value)) if isinstance(value, dict) else key
                    self.bring(status=2, texts=[file, f"`{setting}`"])
                    (self.model_folder / file).write_text(sound)
        write_photos(self.folder / "photos", 2)
        self.bring("--data", "photos", "--lora", 2, status=2, texts=["frozen: true"])
        self.bring("--data", "photos/red", status=2, texts=["folder for each class"])
        self.bring("--data", "reviews.csv", status=2, texts=["reads images"])
        np.save(self.folder / "x.npy", np.full((4, 3, SIDE, SIDE), 0.5))
        self.bring("--data", "x.npy", status=2, texts=["--labels"])
        self.bring("--data", "x.npy", "--labels", "x.npy", status=2, texts=["0 to 255"])
        self.assertFalse((self.folder / "it.conf").exists())
        self.bring()
        self.refuse(["predict", "it.conf", "--input", "x.npy"], "0 to 255")


class Texts(EncoderTest):
    def save(self, name, head=None, **changes):
        model = super().save(name, head, **changes)
        write_table(self.folder / "reviews.csv", REVIEWS)
        return model

    def test_each_family_answers_for_texts_and_trains_as_transformers(self):
        for name in TEXT_MODELS:
            with self.subTest(name):
                model = self.save(name)
                self.assertNotIn("Left out", self.bring().stderr)
                tokens = {key: self.tokens()[key] for key in ["input_ids", "attention_mask"]}
                theirs = answer_of(model, **tokens)
                self.assert_agree(self.logits("reviews.csv", "--batch", 4), theirs)
                self.assertEqual(self.classes("reviews.csv"),
                                 [CLASSES[i] for i in theirs.argmax(1)])
                some = {key: value[3:3 + len(LABELS)] for key, value in tokens.items()}
                self.assert_step_is_theirs(name, model, some["input_ids"].numpy(), some)

    def test_the_other_heads_and_none(self):
        for name in ["bert", "roberta", "distilbert"]:
            for head in ["", "ForMaskedLM", "ForTokenClassification"]:
                with self.subTest(name=name, head=head):
                    model = self.save(name, head)
                    self.bring()
                    ids, mask = map(self.tokens().get, ["input_ids", "attention_mask"])
                    self.assert_agree(self.predict("it.conf", ids.numpy(), "--layer", "logits"),
                                      answer_of(model, ids, attention_mask=mask))
        np.save(self.folder / "ids.npy", ids.flip(1).numpy())
        self.refuse(["predict", "it.conf", "--input", "ids.npy"], "record 1", "only at the end")

    def test_a_published_classifier_is_scored_on_a_table(self):
        guesses = answer_of(self.save("bert"), **self.tokens()).argmax(1)
        guesses[:3] += 1
        rows = [row | {"fruit": CLASSES[i % 3]} for row, i in zip(REVIEWS, guesses, strict=True)]
        write_table(self.folder / "old.csv", rows, encoding="windows-1252")
        self.bring("--label-column", "fruit", "--encoding", "windows-1252")
        run = self.succeed("test", "it.conf", "--input", "old.csv")
        self.assertRegex(run.stdout + run.stderr, r"accuracy\W+0\.66")

    def test_berts_oldest_files(self):
        model = self.save("bert")
        self.edit("tokenizer_config.json", do_lower_case=False)
        theirs = answer_of(model, **self.tokens())
        (self.model_folder / "vocab.txt").write_text("\n".join(write_tokenizer(self.folder / "x")))
        (self.model_folder / "tokenizer.json").unlink()
        (self.model_folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
        file = self.model_folder / "model.safetensors"
        save_file({key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
                   for key, value in load_file(file).items()}, file)
        self.bring()
        self.assert_agree(self.logits("reviews.csv"), theirs)

    def test_pairs_and_long_texts(self):
        model = self.save("bert")
        rows = [*REVIEWS, {"stars": 1, "text": "the film " * 9000, "title": "bad " * 9}]
        write_table(self.folder / "pairs.csv", rows)
        self.bring("--text-column", "title", "--text-column", "text")
        self.assert_agree(self.logits("pairs.csv"),
                          answer_of(model, **self.tokens("title", "text", rows=rows)))

    def test_tables_as_they_are_saved(self):
        model = self.save("distilbert")
        rows = [{"text": text, "id": i} for i, text in enumerate(
            ["bad; a film", "", "N/A", 'the "café",\ngood', "Total", "a text was bad"])]
        tokens = self.tokens(rows=rows)
        theirs = answer_of(model, tokens.input_ids, attention_mask=tokens.attention_mask)
        self.bring()
        for name, table, options in [
                ("excel.csv", rows, {"delimiter": ";", "encoding": "utf-8-sig"}),
                ("tabs.tsv", rows, {"delimiter": "\t"}),
                ("lines.jsonl", [row | {"tags": [1]} for row in rows], {}),
                ("lone.csv", [{"Text": row["text"]} for row in rows], {})]:
            with self.subTest(name):
                write_table(self.folder / name, table, **options)
                self.assert_agree(self.logits(name), theirs)
        self.assertIn("in 1 of 6 rows, the text is empty",
                      self.succeed("predict", "it.conf", "--input", "lone.csv").stderr)
        write_table(self.folder / "old.csv", REVIEWS, encoding="windows-1252")
        self.bring("--data", "old.csv", "--label-column", "stars", status=2, texts=["not UTF-8"])
        self.bring("--data", "old.csv", "--label-column", "stars", "--encoding", "windows-1252")
        self.bring("--data", "reviews.csv", status=2, texts=["no column 'label'", "stars, text"])
        for line, text in [('{"text": ["a"], "label": 1}', "JSON array"), ('{"text": "a"', "whole"),
                           ('{"text": "a"}', "missing value")]:
            (self.folder / "bad.jsonl").write_text('{"text": "a", "label": 0}\n\n' + line)
            self.bring("--data", "bad.jsonl", status=2, texts=["bad.jsonl:3", text])

    def test_a_stray_quote_loses_no_row_and_a_total_is_no_class(self):
        model = self.save("bert")
        rows = [{"text": text} for text in ['"the film" was good', "bad", 'a "poor"', '"fine']]
        lines = ["label,text", *(f"{i % 2},{row['text']}" for i, row in enumerate(rows))]
        (self.folder / "raw.tsv").write_text("\n".join(lines).replace(",", "\t"))
        self.bring()
        self.assert_agree(self.logits("raw.tsv"), answer_of(model, **self.tokens(rows=rows)))
        (self.folder / "raw.csv").write_text("\n".join(lines[:-1]))
        self.bring("--data", "raw.csv", status=2, texts=["raw.csv:2", "quote"])
        (self.folder / "sum.csv").write_text("id,text,label\n1,bad,1\n2,good,5\nTotal,,6\n")
        self.bring("--data", "sum.csv", status=2, texts=["sum.csv:4", "total"])

    def test_the_modules_of_sentence_transformers(self):
        model = self.save("bert", "")
        tokens = self.tokens()
        states = torch.tensor(answer_of(model, **tokens))
        real = [row[mask == 1] for row, mask in zip(states, tokens.attention_mask, strict=True)]
        dense = torch.nn.Linear(16, 5).requires_grad_(False)

        def write_modules(**modules):
            listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
            for kind, settings in modules.items():
                listed.append({"path": kind, "type": f"sentence_transformers.models.{kind}"})
                (self.model_folder / kind).mkdir(exist_ok=True)
                (self.model_folder / kind / "config.json").write_text(json.dumps(settings))
            (self.model_folder / "modules.json").write_text(json.dumps(listed))

        for settings, pool in [({"pooling_mode_cls_token": True}, lambda x: x[0]),
                               ({"pooling_mode": "max"}, lambda x: x.amax(0)),
                               ({"pooling_mode": ["lasttoken"]}, lambda x: x[-1]),
                               ({"pooling_mode_mean_tokens": True}, lambda x: x.mean(0))]:
            with self.subTest(settings):
                write_modules(Pooling=settings)
                self.bring()
                pooled = torch.stack([pool(row) for row in real])
                self.assert_agree(self.logits("reviews.csv"), pooled.numpy())
        write_modules(Pooling={}, Dense={"out_features": 5}, Normalize={})
        save_file(dense.state_dict(prefix="linear."), self.model_folder / "Dense/model.safetensors")
        self.bring()
        self.assert_agree(self.logits("reviews.csv"),
                          torch.nn.functional.normalize(dense(pooled).tanh()).numpy())
        write_modules(Pooling={"pooling_mode": "weightedmean"})
        self.bring(status=2, texts=["`pooling_mode`"])
        write_modules(Pooling={}, LayerNorm={})
        self.bring(status=2, texts=["modules.json"])

    def test_the_recipe_learns_and_its_exports_load(self):
        for name, head, options in [("bert", "ForMaskedLM", ["--lora", 4]), ("roberta", "", []),
                                    ("distilbert", "ForMaskedLM", [])]:
            with self.subTest(name):
                self.save(name, head)
                write_table(self.folder / "train.jsonl", make_reviews(100))
                self.bring("--data", "train.jsonl", "--test-data", "reviews.csv", "--text-column",
                           "title", "--label-column", "stars", *options)
                self.succeed("train", "it.conf", *FROM_SCRATCH)
                self.assertEqual(self.classes("reviews.csv"),
                                 [str(row["stars"]) for row in REVIEWS])
                tuned = self.export()
                model = load_model(tuned, name)
                self.assertEqual(model.config.id2label, {0: "1", 1: "5"})
                ids, mask = map(self.tokens("title", folder=tuned).get,
                                ["input_ids", "attention_mask"])
                ours = self.logits("reviews.csv")
                self.assert_agree(ours, answer_of(model, ids, attention_mask=mask))
                if options:
                    base = type(model).from_pretrained(self.model_folder, id2label={0: "1", 1: "5"})
                    adapted = PeftModel.from_pretrained(base, self.export("peft"))
                    self.assert_agree(ours, answer_of(adapted, ids, attention_mask=mask))

    def test_what_cannot_be_honoured_is_refused_by_name(self):
        self.save("bert")
        sound = (self.model_folder / "config.json").read_text()
        for name, value in [("position_embedding_type", "relative_key"), ("is_decoder", True),
                            ("architectures", ["BertForQuestionAnswering"]),
                            ("pruned_heads", {"0": [1]}), ("vocab_size", -VOCABULARY)]:
            with self.subTest(name):
                self.edit(**{name: value})
                self.bring(status=2, texts=["config.json", f"`{name}`"])
                (self.model_folder / "config.json").write_text(sound)


if __name__ == "__main__":
    unittest.main()

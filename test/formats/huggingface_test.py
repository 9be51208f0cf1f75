"""`lionet import` and `export` of language models, against transformers and PEFT themselves."""

import importlib.util
import json
import os
import sys
import unittest
from pathlib import Path

from peers import PeerTest, need

need(["torch", "transformers"], "LIONET_TORCH_PYTHON", "install them with pip")

import numpy as np  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from harness import DEVICE, has_device  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from tiny_models import (  # noqa: E402
    FAMILIES,
    VOCABULARY,
    load_model,
    make_model,
    randomized,
    write_chats,
    write_tokenizer,
)

# Lionet tokenises with the python3 on PATH.
os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
DEVICES = [DEVICE, *filter(has_device, ["opencl"] if DEVICE == "cpu" else [])]
LENGTH = 12
# Without id 0, whose row transformers does not train where it stands for padding.
IDS = torch.randint(1, VOCABULARY, (2, LENGTH + 1), generator=torch.Generator().manual_seed(0))
needs_peft = unittest.skipUnless(importlib.util.find_spec("peft"), "it needs peft")


def logits_of(model):
    with torch.no_grad():
        return model(input_ids=IDS[:, :-1]).logits.numpy()


class ModelTest(PeerTest):
    def save(self, model, name="model", **options):
        model.save_pretrained(self.folder / name, **options)
        return model

    def edit(self, file="model/config.json", without=(), **changes):
        settings = json.loads((self.folder / file).read_text())
        kept = {name: value for name, value in settings.items() if name not in without}
        (self.folder / file).write_text(json.dumps(kept | changes))

    def bring(self, *options, model="model", status=0, texts=()):
        return self.run_without_device("import", model, "--output", "lm.conf", "--overwrite",
                                       *options, status=status, texts=texts)

    def export(self, output, kind, status=0, texts=()):
        self.run_without_device("export", "lm.conf", "--output", output, "--format", kind,
                                status=status, texts=texts)
        return self.folder / output

    def logits(self, *options):
        return self.predict("lm.conf", IDS[:, :-1].numpy(), "--layer", "logits", *options)

    def assert_imports_as(self, peer, *options, model="model"):
        run = self.bring(*options, model=model)
        self.assert_agree(self.logits(), logits_of(peer))
        return run.stderr

    def take_a_step(self, *options):
        """Of plain SGD at a rate of 1, on IDS."""
        np.save(self.folder / "ids.npy", IDS.flatten().numpy())
        return self.succeed(
            "train", "lm.conf", "--steps", 1, "--batch", 2, "--set", f"let context: {LENGTH}",
            "--set", 'updater { type: kSGD learning_rate { type: kFixed base_lr: 1 } } neuralnet '
                     '{ layer { name: "text" store_conf { path: "ids.npy" shuffle: false } } }',
            *options)


class Import(ModelTest):
    def test_each_family_has_the_logits_and_gradients_of_transformers(self):
        for family in FAMILIES:
            model = self.save(make_model(family), family)
            model(input_ids=IDS, labels=IDS).loss.backward()
            self.assertNotIn("Left out", self.bring(model=family).stderr)
            for device in DEVICES:
                with self.subTest(family=family, device=device):
                    self.assert_agree(self.logits("--device", device), logits_of(model))
                    self.take_a_step("--device", device, "--workspace", f"{family}-{device}")
                    after = self.checkpoint(f"{family}-{device}")
                    for name, parameter in model.named_parameters():
                        gradient = parameter.detach().numpy().ravel() - np.array(after[name])
                        np.testing.assert_allclose(gradient, parameter.grad.numpy().ravel(),
                                                   rtol=1e-3, atol=1e-5, err_msg=name)

    def test_older_spellings_and_absent_settings(self):
        llama3 = dict(FAMILIES["llama"]["rope_parameters"])
        older = {
            "llama": {"rope_theta": llama3.pop("rope_theta"), "rope_scaling": llama3},
            "mistral": {"rope_scaling": {"type": "linear", "factor": 3.0}, "sliding_window": None},
            "qwen2": {"rope_theta": 20.0, "rope_scaling": None},
            "qwen3": {"sliding_window": 3, "max_window_layers": 0},
            "gemma3_text": {"sliding_window_pattern": 2, "rope_local_base_freq": 7.0,
                            "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        }
        for family, settings in older.items():
            with self.subTest(family):
                self.save(make_model(family))
                self.edit(without=["rope_parameters", "layer_types", "_sliding_window_pattern",
                                   "rms_norm_eps", "query_pre_attn_scalar"], **settings)
                self.assert_imports_as(load_model(self.folder / "model"))

    def test_shards_narrow_types_and_a_model_without_its_head(self):
        for kind in [torch.bfloat16, torch.float16]:
            self.save(make_model("mistral").to(kind), str(kind), max_shard_size=4000)
            self.assertTrue((self.folder / f"{kind}/model.safetensors.index.json").exists())
            self.assert_imports_as(load_model(self.folder / str(kind)), model=kind)
        for family in ["gpt2", "llama"]:
            model = make_model(family)
            self.save(model.base_model)
            self.assert_imports_as(model)

    def test_a_tied_head_that_is_stored_too(self):
        model = self.save(make_model("llama"))
        file = self.folder / "model/model.safetensors"
        head = model.lm_head.weight.detach()
        save_file(load_file(file) | {"lm_head.weight": head.clone()}, file)
        self.assertNotIn("Left out", self.assert_imports_as(model))
        save_file(load_file(file) | {"lm_head.weight": -head}, file)
        self.bring()
        self.assert_agree(self.logits(), -logits_of(model))

    def test_the_text_part_of_a_model_of_images(self):
        config = transformers.Gemma3Config(
            text_config=FAMILIES["gemma3_text"], mm_tokens_per_image=1,
            vision_config={"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1,
                           "num_attention_heads": 1, "image_size": 4, "patch_size": 4})
        model = self.save(randomized(transformers.Gemma3ForConditionalGeneration(config)))
        self.assert_imports_as(model, "--lora", 2)
        self.take_a_step()
        self.assert_agree(logits_of(load_model(self.export("whole", "huggingface"))), self.logits())
        if importlib.util.find_spec("peft"):
            from peft import PeftModel

            adapted = PeftModel.from_pretrained(model, self.export("adapter", "peft"))
            self.assert_agree(logits_of(adapted), self.logits())

    def test_any_name_of_a_folder_and_any_working_directory(self):
        name = 'a "$b" \\ é }'
        model = self.save(make_model("qwen3"), name)
        self.bring(model=name)
        (self.folder / "jobs").mkdir()
        (self.folder / "lm.conf").rename(self.folder / "jobs/lm.conf")
        ids = self.succeed("generate", "jobs/lm.conf", "--tokens", "5 9", "--length", 4,
                           "--temperature", 0).stdout.split()
        theirs = model.generate(torch.tensor([[5, 9]]), max_new_tokens=4, do_sample=False)
        self.assertEqual(list(map(int, ids)), theirs[0].tolist())

    def test_what_cannot_be_honoured_is_refused_by_name(self):
        for family, name, value in [
                ("llama", "model_type", "mamba"),
                ("llama", "hidden_act", "relu"),
                ("llama", "hidden_size", '16 name: "x"'),
                ("llama", "num_attention_heads", 0),
                ("llama", "quantization_config", {"bits": 4}),
                ("llama", "partial_rotary_factor", 0.5),
                ("llama", "architectures", ["LlamaForSequenceClassification"]),
                ("qwen2", "layer_types", ["sliding_attention", "full_attention"]),
                ("gemma3_text", "final_logit_softcapping", 30.0),
                ("gpt2", "add_cross_attention", True)]:
            with self.subTest(name):
                self.save(make_model(family))
                self.edit(**{name: value})
                self.bring(status=2, texts=["config.json", f"`{name}`"])
        self.save(make_model("llama"))
        self.edit(rope_scaling={"rope_type": "yarn", "factor": 2})
        self.bring(status=2, texts=["`rope_type`", "yarn"])
        self.edit(rope_scaling=None, intermediate_size=25)
        self.bring(status=2, texts=["mlp.up_proj.weight"])
        (self.folder / "model/config.json").write_text('{"a":' + "[" * 10**5 + "]" * 10**5 + "}")
        self.bring(status=2, texts=["config.json", "levels"])
        self.assertFalse((self.folder / "lm.conf").exists())

    def test_shards_stay_in_their_folder(self):
        self.save(make_model("llama"), "other")
        self.save(make_model("llama"), max_shard_size=4000)
        for place in ["../other/model.safetensors", str(self.folder / "other/model.safetensors")]:
            self.edit("model/model.safetensors.index.json", weight_map={"model.norm.weight": place})
            self.bring(status=2, texts=["that very folder"])


class FineTuning(ModelTest):
    def test_the_recipe_learns_from_few_chats(self):
        self.save(make_model("llama").to(torch.bfloat16))
        write_tokenizer(self.folder / "model")
        for name, count in [("a", 30), ("b", 10), ("test", 5)]:
            write_chats(self.folder / f"{name}.jsonl", count)
        self.bring("--data", "a.jsonl", "--data", "b.jsonl", "--test-data", "test.jsonl",
                   "--lora", 4)
        self.assertIn("kFrozenBfloat16", (self.folder / "lm.conf").read_text())
        self.assertNotIn("afresh", self.succeed("train", "lm.conf").stderr)
        losses = [line["loss"] for line in self.metrics("lm", "val")]
        self.assertGreaterEqual(len(losses), 3)
        self.assertEqual(losses, sorted(set(losses), reverse=True))
        self.assertTrue(self.metrics("lm", "test"))
        self.assertTrue((self.folder / "lm/checkpoint/best.safetensors").exists())

    def test_a_whole_model_trains_on_ids_and_exports(self):
        before = logits_of(self.save(make_model("qwen2"), max_shard_size=4000))
        np.save(self.folder / "ids.npy", np.tile(IDS.flatten().numpy(), 400))
        self.bring("--data", "ids.npy")
        self.succeed("train", "lm.conf", "--steps", 10)
        self.assertGreater(abs(self.logits() - before).max(), 1e-2)
        self.assert_agree(logits_of(load_model(self.export("whole", "huggingface"))), self.logits())
        self.export("adapter", "peft", status=2, texts=["no `lora`"])

    def test_a_trained_model_that_was_bf16_loads_without_rounding(self):
        self.save(make_model("qwen2").to(torch.bfloat16))
        np.save(self.folder / "ids.npy", np.tile(IDS.flatten().numpy(), 400))
        self.bring("--data", "ids.npy")
        self.succeed("train", "lm.conf", "--steps", 10)
        whole = self.export("whole", "huggingface")
        loaded = transformers.AutoModelForCausalLM.from_pretrained(whole).eval()
        self.assertEqual(loaded.dtype, torch.float32)
        self.assert_agree(logits_of(loaded), self.logits())

    @needs_peft
    def test_both_exports_agree_and_the_adapter_comes_back(self):
        from peft import PeftModel

        for family in ["llama", "gpt2"]:
            with self.subTest(family):
                self.setUp()
                model = self.save(make_model(family))
                write_tokenizer(self.folder / "model")
                self.assert_imports_as(model, "--lora", 3)
                self.take_a_step()
                ours = self.logits()
                self.assertGreater(abs(ours - logits_of(model)).max(), 0.1)
                whole = self.export("whole", "huggingface")
                self.assert_agree(logits_of(load_model(whole)), ours)
                self.assertEqual(load_file(whole / "model.safetensors").keys(),
                                 load_file(self.folder / "model/model.safetensors").keys())
                self.assertTrue(transformers.AutoTokenizer.from_pretrained(whole).chat_template)
                adapted = PeftModel.from_pretrained(model, self.export("adapter", "peft"))
                self.assert_agree(logits_of(adapted), ours)
                (self.folder / "lm").rename(self.folder / "earlier")
                self.assert_imports_as(adapted, model="adapter")

    @needs_peft
    def test_adapters_that_peft_wrote(self):
        from peft import LoraConfig, get_peft_model

        model = self.save(make_model("mistral"))
        adapted = get_peft_model(model, LoraConfig(
            r=4, lora_alpha=3, use_rslora=True, init_lora_weights=False, lora_dropout=0.1,
            target_modules=["q_proj", "down_proj"], layers_to_transform=[1])).eval()
        self.save(adapted, "adapter")
        self.assert_imports_as(adapted, "--adapter", "adapter")
        for name, value in [("use_dora", True), ("rank_pattern", {"q_proj": 2}), ("bias", "all"),
                            ("init_lora_weights", "pissa"), ("peft_type", "IA3")]:
            self.save(adapted, "adapter")
            self.edit("adapter/adapter_config.json", **{name: value})
            self.bring("--adapter", "adapter", status=2, texts=[f"`{name}`"])
        self.save(adapted, "adapter")
        self.edit("adapter/adapter_config.json", r=5)
        self.bring("--adapter", "adapter", status=2, texts=["adapter"])

    def test_added_tokens_keep_the_trained_rows(self):
        for family in ["llama", "mistral"]:
            with self.subTest(family):
                self.setUp()
                model = self.save(make_model(family))
                write_tokenizer(self.folder / "model", added=["<new>", "<newer>"])
                self.bring("--lora", 2)
                self.assertEqual(self.logits().shape[-1], VOCABULARY + 2)
                self.assert_agree(self.logits()[..., :VOCABULARY], logits_of(model))
                self.take_a_step()
                ours = self.logits()
                self.assert_agree(logits_of(load_model(self.export("whole", "huggingface"))), ours)
                if importlib.util.find_spec("peft"):
                    from peft import PeftModel

                    model.resize_token_embeddings(VOCABULARY + 2, mean_resizing=False)
                    adapted = PeftModel.from_pretrained(model, self.export("adapter", "peft"))
                    self.assert_agree(logits_of(adapted), ours)

    def test_an_export_replaces_nothing_and_leaves_no_half(self):
        self.save(make_model("llama"))
        self.bring()
        (self.folder / "link").symlink_to("model")
        before = {file: file.stat().st_mtime_ns for file in self.folder.rglob("*")}
        for output in ["model", "model/", "link", ".", "lm.conf"]:
            self.export(output, "huggingface", status=2, texts=["replaces nothing"])
        self.run_without_device("export", "lm.conf", "--output", "new", "--format", "huggingface",
                                "--set", "let num_hidden_layers: 3", status=2)
        self.assertEqual({file: file.stat().st_mtime_ns for file in self.folder.rglob("*")}, before)


if __name__ == "__main__":
    unittest.main()

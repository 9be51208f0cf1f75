"""`augment_conf` against torchvision. A kCSVOutput shows the images as the net gets them."""

import itertools
import unittest

# It goes first, as it may start another Python.
from torch_twin import BATCH, IGNORED, LINEAR, MASKS, PIXELWISE, RECORDS, STEPS, TwinTest, rows_of

# isort: split
import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as vision

ARRAYS = 'path: "x.npy" label_path: "y.npy" std_value: 255'
SHOWN = ('layer { type: kCSVOutput include: kTrain srclayers: "copy" '
         'store_conf { path: "seen.csv" } }'
         'layer { name: "copy" type: kSplit include: kTrain srclayers: "data" }')
LOSS = ["type: kSoftmaxLoss"]
BILINEAR = InterpolationMode.BILINEAR


def nearest(image, candidates):
    """The index of the closest candidate, and its greatest difference."""
    gap, index = (candidates - image).abs().flatten(1).amax(1).min(0)
    return index.item(), gap.item()


def warped(image, xy=0.0, yx=0.0, dx=0, dy=0, degrees=0.0, padding="zeros"):
    """Where each pixel comes from, about the centre. torchvision shears about a corner."""
    height, width = image.shape[-2:]
    y, x = torch.meshgrid(torch.arange(height) - (height - 1) / 2,
                          torch.arange(width) - (width - 1) / 2, indexing="ij")
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    grid = torch.stack([(cos * x + (xy - sin) * y + dx) * 2 / (width - 1),
                        ((yx + sin) * x + cos * y + dy) * 2 / (height - 1)], -1)
    return functional.grid_sample(image[None], grid[None].float(), padding_mode=padding,
                                  align_corners=True)[0]


class AugmentTest(TwinTest):
    def seen(self, shape, *options):
        """The workspace, and all images of its training."""
        run = self.run_job(*options)
        (file,) = self.folder.rglob("seen.csv")
        rows = torch.tensor(np.loadtxt(file, delimiter=",", dtype=np.float32))
        file.unlink()
        return run, rows.view(-1, *shape)


class Arrays(AugmentTest):
    def setUp(self):
        super().setUp()
        self.write(torch.randint(1, 256, (RECORDS, 3, 6, 9)))

    def write(self, images):
        self.x = images / 255
        self.y = torch.arange(RECORDS) % 3
        np.save(self.folder / "x.npy", images.byte().numpy())
        np.save(self.folder / "y.npy", self.y.numpy())

    def pairs(self, augment, steps=STEPS):
        """Each image as it was seen, with its original."""
        self.write_job(ARRAYS, LINEAR.format(3), LOSS, augment, SHOWN)
        seen = self.seen(self.x.shape[1:], "--steps", steps, "--set",
                         "disp_freq: 1000 checkpoint_freq: 1000")[1]
        self.assertEqual(len(seen), steps * BATCH)
        return list(zip(seen, itertools.cycle(self.x)))

    def test_flips_alternate_by_epoch(self):
        found = [nearest(seen, torch.stack([x, x.flip(2)]))
                 for seen, x in self.pairs("flip: ALTERNATE", 7)]
        self.assertLess(max(gap for _, gap in found), 1e-5)
        flips = torch.tensor([flip for flip, _ in found[:3 * RECORDS]]).view(3, RECORDS)
        self.assertTrue(0 < flips[0].sum() < RECORDS)
        self.assertEqual(flips[1:].tolist(), (1 - flips[:2]).tolist())

    def test_every_flip_and_shift_occurs(self):
        for setting, mode in [("", "constant"), ("reflect: true", "reflect")]:
            moves = set()
            for seen, x in self.pairs(f"flip: RANDOM flip_vertical: true shift: 1 {setting}", 25):
                framed = functional.pad(x, [1] * 4, mode)
                index, gap = nearest(seen, torch.stack([
                    framed[:, top:top + 6, left:left + 9].flip(axes)
                    for top in range(3) for left in range(3) for axes in [[], [1], [2], [1, 2]]]))
                self.assertLess(gap, 1e-5)
                moves.add(index)
            self.assertEqual(len(moves), 36)

    def spans(self, augment, change, low, high):
        """Each image is `change(x, amount)`, and the amounts spread from `low` to `high`."""
        amounts = []
        for seen, x in self.pairs(augment, 2):
            first, last = low, high
            for _ in range(4):  # Each search is finer.
                grid = np.linspace(first, last, 17)
                index, gap = nearest(seen, torch.stack([change(x, float(a)) for a in grid]))
                first, last = grid[max(index - 1, 0)], grid[min(index + 1, 16)]
            self.assertLess(gap, 1e-3, augment)
            amounts.append(first)
        self.assertGreater(max(amounts) - min(amounts), 0.7 * (high - low), augment)

    def test_rotation_and_colour_jitter(self):
        self.spans("rotate: 30", lambda x, degrees: vision.rotate(x, degrees, BILINEAR), -30, 30)
        self.spans("rotate: 30 reflect: true",
                   lambda x, degrees: warped(x, degrees=degrees, padding="reflection"), -30, 30)
        self.spans("brightness: 0.4", vision.adjust_brightness, 0.6, 1.4)
        self.spans("contrast: 0.4", vision.adjust_contrast, 0.6, 1.4)
        self.spans("saturation: 1.5", vision.adjust_saturation, 0, 2.5)
        self.spans("hue: 0.45", vision.adjust_hue, -0.45, 0.45)

    def test_trivial_augment_makes_each_of_its_changes(self):
        # One picture, large enough to equalise, and dull enough to stretch.
        self.write((torch.rand(3, 32, 33) ** 2 * 180 + 20).long().expand(RECORDS, -1, -1, -1))
        x = self.x[0]
        levels = (x * 255).round().byte()
        changes = [
            lambda s: x,
            lambda s: warped(x, xy=0.99 * s),
            lambda s: warped(x, yx=0.99 * s),
            lambda s: warped(x, dx=int(32 * s)),
            lambda s: warped(x, dy=int(32 * s)),
            lambda s: vision.rotate(x, 135 * s, BILINEAR),
            lambda s: vision.adjust_brightness(x, 1 + 0.99 * s),
            lambda s: vision.adjust_saturation(x, 1 + 0.99 * s),
            lambda s: vision.adjust_contrast(x, 1 + 0.99 * s),
            lambda s: vision.adjust_sharpness(x, 1 + 0.99 * s),
            lambda s: vision.posterize(levels, 8 - round(6 * abs(s))) / 255,
            lambda s: vision.solarize(levels, 255 * (1 - abs(s))) / 255,
            lambda s: vision.autocontrast(x),
            lambda s: vision.equalize(levels) / 255,
        ]
        candidates = torch.stack([change(i / 30) for change in changes for i in range(-30, 31)])
        found = [nearest(seen, candidates) for seen, _ in self.pairs("trivial_augment: true", 10)]
        self.assertLess(max(gap for _, gap in found), 1e-4)
        self.assertEqual({index // 61 for index, _ in found}, set(range(len(changes))))

    def test_cutout(self):
        corners = set()
        for seen, x in self.pairs("cutout: 4"):
            changed = ((seen - x).abs() > 1e-5).any(0).nonzero()
            top, left = changed[0].tolist()
            corners.add((top, left))
            self.assertEqual(changed[-1].tolist(), [top + 3, left + 3])
            square = seen[:, top:top + 4, left:left + 4]
            self.assertLess((square - x.mean((1, 2), keepdim=True)).abs().max(), 1e-5)
        self.assertGreater(len(corners), 8)

    def test_mixup_and_cutmix_train_as_in_pytorch_however_the_batch_is_cut(self):
        weights = torch.tensor([0.5, 3, 1], dtype=torch.float64)
        for setting in ["mixup: 2", "cutmix: 2"]:
            self.write_job(ARRAYS, LINEAR.format(3), [
                "type: kSoftmaxLoss softmaxloss_conf { class_weight: [0.5, 3, 1] }"],
                setting, SHOWN)
            self.edit_job("std_value: 255", "std_value: 2550")
            self.edit_job("std_value: 255 ", "std_value: 2550 ")
            run, seen = self.seen(self.x.shape[1:])
            three, seen_by_three = self.seen(self.x.shape[1:], "--workers", 3)
            self.assertTrue(torch.equal(seen, seen_by_three))
            shares = set()

            def loss(fit, step, seen=seen, setting=setting, shares=shares):
                rows = rows_of(step)
                own, other = self.x[rows].double() / 10, self.x[rows.roll(1)].double() / 10
                batch = seen.view(STEPS, *own.shape)[step]
                if "cutmix" in setting:
                    share = ((batch - own).abs().amax((0, 1), keepdim=True) < 1e-6).double()
                else:
                    share = ((batch - other) * (own - other)).sum() / (own - other).square().sum()
                mixed = share * own + (1 - share) * other
                self.assertLess((mixed - batch).abs().max(), 1e-6)
                shares.add(share.mean().item())
                scores = fit(mixed)
                return sum(part.mean() * functional.cross_entropy(scores, self.y[labels], weights)
                           for part, labels in [(share, rows), (1 - share, rows.roll(1))])

            with self.subTest(setting):
                self.assert_trains_as(run, loss)
                self.assert_trains_as(three, loss)
                self.assertEqual(len(shares - {0, 1}), STEPS)

    def test_all_of_it_has_the_same_bits_on_any_workers_and_after_a_resume(self):
        self.write_job(ARRAYS, LINEAR.format(3), LOSS,
                       "flip: ALTERNATE shift: 2 rotate: 20 hue: 0.1 trivial_augment: true "
                       "cutout: 2 mixup: 0.4 cutmix: 1")
        shards = ["--set", "cluster { batch_shards: 3 }"]
        whole = self.train("whole", *shards, "--steps", 6)
        self.train("parts", *shards, "--workers", 2)
        resumed = self.train("parts", *shards, "--workers", 3, "--steps", 6, "--resume")
        self.assertEqual(resumed, whole)

    def test_views_are_averaged_in_the_test_and_in_predictions(self):
        self.write_job(ARRAYS, LINEAR.format(3), LOSS)
        self.edit_job("augment_conf {", "augment_conf { test_flip: true test_shift: 1")
        run = self.run_job("--workers", 3)
        fit = self.fit_of(run, STEPS)[0]
        framed = functional.pad(self.x, [1] * 4, "reflect")
        scores = sum(fit(framed[..., at:at + 6, at:at + 9].flip(axes))
                     for at in range(3) for axes in [[], [3]]) / 6
        self.assertAlmostEqual(self.metrics(run, "test")[-1]["loss"],
                               functional.cross_entropy(scores, self.y).item(), delta=1e-5)
        self.assert_agree(self.predict(run, (self.x * 255).numpy()),
                          scores.softmax(1).detach().numpy())

    def test_mistakes_are_named(self):
        for augment, more, *texts in [
            ("cutout: 6", "", "`cutout: 6`", "3x6x9"),
            ("hue: 0.6", "", "hue must be from 0 to 0.5"),
            ("brightness: 0.1 white: 1", "", "x.npy", "`white`"),
            ("", 'layer { type: kReLU srclayers: "fit" augment_conf { shift: 1 } }', "in a kInput"),
        ]:
            self.write_job(ARRAYS, LINEAR.format(3), LOSS, augment, more)
            self.refuse(["train", "job.conf"], *texts)
        self.write_table(a=range(RECORDS), label=self.y)
        self.write_job('path: "table.csv" label_column: "label"', LINEAR.format(3), LOSS,
                       "shift: 1")
        self.refuse(["train", "job.conf"], "all but `mixup` is for images")


class Photos(AugmentTest):
    def test_a_jpegs_crop_has_the_pixels_of_the_whole_picture(self):
        paths = [self.folder / f"photos/{index % 2}/{index}.jpg" for index in range(12)]
        for index, path in enumerate(paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            noise = torch.randint(256, (40 + 13 * index, 190 - 7 * index, 3)).byte().numpy()
            picture = Image.fromarray(noise).convert("L" if index == 5 else "RGB")
            picture.save(path, subsampling=index % 3)
        self.write_job('path: "photos" shape: [3, 13, 11] min_crop_area: 0.05 std_value: 255',
                       LINEAR.format(2), LOSS, more=SHOWN)
        crops = self.seen([3, 13, 11], "--steps", 10)[1]
        for path in paths:  # A file that does not end with its end mark is decoded whole.
            path.write_bytes(path.read_bytes() + b"\0")
        self.assertTrue(torch.equal(self.seen([3, 13, 11], "--steps", 10)[1], crops))


class Masks(AugmentTest):
    """Each image shows its mask: a pixel is red, green or blue by its class."""

    def setUp(self):
        super().setUp()
        blocks = torch.randint(3, (RECORDS, 2, 3))
        self.masks = blocks.repeat_interleave(8, 1).repeat_interleave(8, 2)
        self.x = functional.one_hot(self.masks).permute(0, 3, 1, 2).float()
        self.write_masks(self.x * 255, self.masks)

    def test_a_mask_moves_with_its_image_and_what_comes_from_outside_is_ignored(self):
        self.write_job(MASKS + " flip: true", PIXELWISE.format(3), LOSS,
                       "flip: RANDOM flip_vertical: true shift: 5 cutmix: 1", SHOWN)
        for workers in [1, 3]:
            run, seen = self.seen(self.x.shape[1:], "--workers", workers)
            masks = torch.where(seen.sum(1) == 0, IGNORED, seen.argmax(1))
            self.assertGreater((masks == IGNORED).float().mean(), 0.1)
            self.assert_trains_as(run, lambda fit, step, seen=seen, masks=masks: (
                functional.cross_entropy(fit(seen.split(BATCH)[step]), masks.split(BATCH)[step],
                                         ignore_index=IGNORED)))

    def test_a_mask_follows_crops_and_turns(self):
        self.write_job(MASKS + " min_crop_area: 0.3", PIXELWISE.format(3), LOSS, "rotate: 180")
        run = self.run_job("--steps", 40, "--set", "disp_freq: 13 checkpoint_freq: 100")
        self.assertGreater(self.metrics(run, "train")[-1]["accuracy"], 0.97)

    def test_a_flipped_view_is_flipped_back(self):
        fit = "type: kConvolution convolution_conf { kernel: 3 pad: 1 }"
        self.write_job(MASKS, fit, LOSS, "test_flip: true")
        run = self.run_job()
        weight, bias = self.fit_of(run, STEPS)[1]
        scores = sum(functional.conv2d(self.x.double().flip(axes), weight.view(3, 3, 3, 3), bias,
                                       padding=1).flip(axes) for axes in [[], [3]]) / 2
        self.assertAlmostEqual(self.metrics(run, "test")[-1]["loss"],
                               functional.cross_entropy(scores, self.masks).item(), delta=1e-5)
        self.succeed("predict", run, "--input", "images", "--output", "answer.npy")
        self.assert_agree(np.load(self.folder / "answer.npy"), scores.softmax(1).detach().numpy())

    def test_a_layer_may_not_move_an_image_without_its_mask(self):
        self.write_job(MASKS, PIXELWISE.format(3), LOSS,
                       more='layer { name: "moved" srclayers: "data" '
                       "type: kImagePreprocess rgbimage_conf { mirror: true } }")
        self.edit_job('"fit" srclayers: "data"', '"fit" srclayers: "moved"')
        self.refuse(["train", "job.conf"], "'moved'", "without its mask", "`augment_conf`")


if __name__ == "__main__":
    unittest.main()

"""`lionet report`: the page says what `test` and `predict` say, and holds users' names as text."""

import base64
import csv
import io
import json
import math
import os
import random
import re
import shutil
import struct
import unittest
import zlib
from collections import Counter
from xml.etree import ElementTree

from harness import JobTest

TAGS = {"html", "head", "meta", "title", "link", "style", "body", "main", "section", "div", "span",
        "h1", "h2", "h3", "p", "b", "i", "bdi", "pre", "data", "dl", "dt", "dd", "details",
        "summary", "table", "thead", "tbody", "tr", "th", "td", "figure", "figcaption", "img",
        "svg", "g", "path", "circle", "text"}
ATTRIBUTES = {"lang", "charset", "http-equiv", "content", "name", "rel", "href", "id", "class",
              "style", "title", "value", "data-figure", "colspan", "alt", "src", "viewBox", "role",
              "aria-label", "d", "x", "y", "r", "cx", "cy", "transform", "opacity", "stroke-width"}

JOB = """\
name: "run" train_steps: 40 disp_freq: 10
updater { type: kAdam learning_rate { type: kFixed base_lr: 0.02 } }
neuralnet { layer { name: "data" type: kInput store_conf { batchsize: 16 hold_out: 0.3 %s } } %s }
"""
CLASSIFIER = "layer { type: kInnerProduct } layer { type: kSoftmaxLoss }"
REGRESSOR = "layer { type: kInnerProduct } layer { type: kEuclideanLoss }"


def write_png(path, rows):
    """Of grey levels."""
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    path.parent.mkdir(parents=True, exist_ok=True)
    header = struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 0, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header)
                     + chunk(b"IDAT" + zlib.compress(b"".join(b"\0" + bytes(row) for row in rows)))
                     + chunk(b"IEND"))


def png_pixels(data):
    """The pixels of an 8-bit PNG without interlacing, each as bytes."""
    width, height, depth, kind = struct.unpack_from(">IIBB", data, 16)
    assert depth == 8
    size, packed, at = 3 if kind == 2 else 1, b"", 8
    while at < len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        packed += data[at + 8:at + 8 + length] * (name == b"IDAT")
        at += length + 12
    lines, pixels = io.BytesIO(zlib.decompress(packed)), []
    above = bytes(size * (width + 1))
    for _ in range(height):
        method, line = lines.read(1)[0], bytearray(bytes(size) + lines.read(size * width))
        for i in range(size, len(line)):
            left, up, corner = line[i - size], above[i], above[i - size]
            gaps = [abs(left + up - corner - one) for one in (left, up, corner)]
            nearest = (left, up, corner)[gaps.index(min(gaps))]
            line[i] = (line[i] + (0, left, up, (left + up) // 2, nearest)[method]) % 256
        pixels += [bytes(line[i:i + size]) for i in range(size, len(line), size)]
        above = line
    return pixels


def shown_pixels(image):
    return png_pixels(base64.b64decode(image.get("src").removeprefix("data:image/png;base64,")))


def text_of(element):
    return "".join(element.itertext())


def number(text):
    return float(text.replace(",", ""))


def facts(card):
    return dict(zip(map(text_of, card.iter("dt")), map(text_of, card.iter("dd")), strict=True))


def rows_of(table):
    headings = [text_of(cell) for cell in table.find("thead").iter("th")]
    return [dict(zip(headings, map(text_of, row), strict=True)) for row in table.find("tbody")]


def points(path):
    return [(float(x), float(y)) for x, y in re.findall(r"[ML](-?[\d.]+) (-?[\d.]+)", path.get("d"))]


def value_at(chart, y):
    """What a height stands for, by the chart's own labels."""
    ticks = [(float(tick.get("y")) - 4, number(tick.text))
             for tick in chart.findall(".//text[@class='y']")]
    (y0, low), (y1, high) = ticks[0], ticks[-1]
    return low + (y - y0) / (y1 - y0) * (high - low)


class Page:
    def __init__(self, path):
        self.size = path.stat().st_size
        self.root = ElementTree.fromstring(path.read_bytes().decode())

    def part(self, name):
        return self.root.find(f".//*[@id='{name}']")

    def figures(self):
        return {tile.get("data-figure"): float(tile.find(".//data").get("value"))
                for tile in self.root.findall(".//*[@data-figure]")}

    def chart(self, title):
        (figure,) = [one for one in self.root.iter("figure") if one.findtext(".//b") == title]
        return figure

    def cards(self):
        return [one for one in self.part("worst").iter("div") if "sample" in one.get("class", "")]

    def worst_rows(self):
        return rows_of(self.part("worst").find(".//table"))

    def matrix(self):
        table = self.part("classes").findall(".//table")[1]
        names = [row.findtext("th") for row in table.find("tbody")]
        return Counter({(truth, answer): int(cell.text)
                        for truth, row in zip(names, table.find("tbody"), strict=True)
                        for answer, cell in zip(names, row.iter("td"), strict=True)})


class Report(JobTest):
    def report(self, *options, job="job.conf"):
        """Every page is checked to hold nothing that could run or be fetched."""
        self.succeed("report", job, "--output", "page.html", *options)
        page = Page(self.folder / "page.html")
        for element in page.root.iter():
            self.assertIn(element.tag, TAGS)
            self.assertLessEqual(set(element.attrib), ATTRIBUTES)
            self.assertRegex(element.get("src") or element.get("href") or "data:", "^data:")
            self.assertNotRegex(element.get("d", "") + element.get("style", ""), "nan|inf|url")
        self.assertNotRegex(page.root.findtext(".//style"), r"[<>&]|url\(|@import")
        return page

    def assert_has_the_figures_of_test(self, page, *options):
        line = json.loads(self.succeed("test", "job.conf", *options).stdout)
        self.assertEqual(page.figures(), {name: value for name, value in line.items()
                                          if name not in {"phase", "step", "samples"}})

    def train_on(self, settings, layers, *options):
        self.job.write_text(JOB % (settings, layers))
        self.succeed("train", "job.conf", *options)

    def write_table(self, header, rows):
        with (self.folder / "data.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])

    def predict(self, *options):
        return list(csv.DictReader(io.StringIO(self.succeed("predict", "job.conf", *options).stdout)))

    def test_images_have_the_matrix_and_the_worst_samples_that_predict_gives(self):
        self.succeed("train", "job.conf", "--steps", 5)
        page = self.report("--worst", 5)
        self.assert_has_the_figures_of_test(page)
        self.assertEqual(page.part("progress").text, "Trained for 5 steps.")
        told = facts(page.part("provenance"))
        self.assertEqual([told[name] for name in ["Training", "Updater", "Rate", "Batch", "Steps"]],
                         ["train-images, train-labels", "Adam", "0.003", "13", "5"])
        labels = [str(label) for label in (self.folder / "test-labels").read_bytes()[8:]]
        answers = self.predict("--input", "test-images")
        self.assertEqual(page.matrix(),
                         Counter(zip(labels, (one["class"] for one in answers), strict=True)))
        losses = [-math.log(float(one["probability" + rank]))
                  for one, label in zip(answers, labels, strict=True)
                  for rank in ["", "_2", "_3"] if one["class" + rank] == label]
        worst = sorted(range(len(losses)), key=lambda index: -losses[index])[:5]
        images = (self.folder / "test-images").read_bytes()[16:]
        for card, index in zip(page.cards(), worst, strict=True):
            self.assertEqual(facts(card)["True"], labels[index])
            self.assertAlmostEqual(number(facts(card)["Loss"]), losses[index], delta=1e-4)
            self.assertEqual(shown_pixels(card.find(".//img")),
                             [bytes([level] * 3) for level in images[64 * index:64 * index + 64]])
        alone = (self.folder / "page.html").read_text()
        self.report("--worst", 5, "--workers", 3)
        self.assertEqual((self.folder / "page.html").read_text(), alone)
        given = ["--input", "train-images", "--labels", "train-labels"]
        page = self.report(*given, "--worst", 0)
        self.assert_has_the_figures_of_test(page, *given)
        self.assertIsNone(page.part("worst"))

    def test_names_stay_text(self):
        names = {b"<script>alert(1)<": "<script>alert(1)<", b'"><img src=x>': '"><img src=x>',
                 b"&amp;]]><!--": "&amp;]]><!--", b"caf\xe9\x1b": r"caf\xE9\x1B",
                 "a\u202eb\uffff猫".encode(): r"a\u202Eb\uFFFF猫"}
        for label, name in enumerate(map(os.fsdecode, names)):
            for index in range(4):
                write_png(self.folder / f"photos/{name}/{index}{name}.png", [[label, index] * 4] * 8)
        self.train_on('path: "photos" shape: [1, 8, 8]', CLASSIFIER, "--workspace", "run",
                      "--set", 'name: "</title></pre><svg onload=x>"')
        page = self.report(job="run")
        self.assertEqual(page.root.findtext(".//h1"), "</title></pre><svg onload=x>")
        self.assertEqual({row["Class"] for row in rows_of(page.part("classes").find(".//table"))},
                         set(names.values()))
        for card in page.cards():
            self.assertTrue(card.findtext("p").endswith(facts(card)["True"] + ".png"))

    def test_numbers_are_in_the_files_units_beside_their_rows(self):
        draw = random.Random(0)
        rows = [[f"<b>{i % 3}", f"{draw.uniform(20, 200):.1f}"] for i in range(90)]
        rows = [[town, area, round(3000 * float(area) + draw.gauss(1e6, 2e4))] for town, area in rows]
        self.write_table(["<town>", "area", "price"], rows)
        self.train_on('path: "data.csv" target_column: "price"', REGRESSOR)
        page = self.report()
        self.assert_has_the_figures_of_test(page)
        answers = {one["input"]: float(one["price"]) for one in self.predict("--input", "data.csv")}
        errors = []
        for row in page.worst_rows():
            cells = rows[int(row["Where"].removeprefix("data.csv:")) - 2]
            self.assertEqual([row["<town>"], row["area"], number(row["True"])], cells)
            self.assertAlmostEqual(number(row["Answer"]), answers[row["Where"]], delta=1)
            errors.append(abs(number(row["Answer"]) - cells[2]))
        self.assertEqual(errors, sorted(errors, reverse=True))
        self.assertEqual(len(errors), 12)
        dots = page.chart("price").findall(".//path[@class='dots']")
        self.assertEqual(sum(len(points(path)) for path in dots), 27)

    def test_the_area_under_the_drawn_roc_curve_is_the_auc(self):
        draw = random.Random(0)
        self.write_table(["x", "kind"], [[draw.gauss(i % 5 == 0, 1), "fraud" if i % 5 == 0 else "ok"]
                                         for i in range(300)])
        self.train_on('path: "data.csv" label_column: "kind"', CLASSIFIER)
        page = self.report()
        curve = points(page.chart("ROC curve of fraud").find(".//path[@class='line']"))
        (left, bottom), (right, top) = curve[0], curve[-1]
        area = sum((x1 - x0) * (bottom - (y0 + y1) / 2)
                   for (x0, y0), (x1, y1) in zip(curve, curve[1:], strict=False))
        self.assertAlmostEqual(area / (right - left) / (bottom - top), page.figures()["auc"],
                               delta=0.002)  # The points are rounded to a tenth of a pixel.
        self.assertIn("commonest class alone 0.8000", text_of(page.part("figures")))

    def test_several_labels_are_found_missed_or_wrong(self):
        draw = random.Random(0)
        rows = [[draw.random(), "|".join(draw.sample(["sea", "sky", "sun"], 2))] for _ in range(60)]
        self.write_table(["x", "tags"], rows)
        self.train_on('path: "data.csv" label_column: "tags" multi_label: true',
                      "layer { type: kInnerProduct } layer { type: kSigmoidLoss }")
        page = self.report()
        self.assertEqual([row["Label"] for row in rows_of(page.part("labels").find(".//table"))],
                         ["sea", "sky", "sun"])
        for row in page.worst_rows():
            tags = set(row["tags"].split("|"))
            self.assertEqual(set(re.findall("[a-z]+", row["Found"] + row["Missed"])), tags)
            self.assertFalse(set(re.findall("[a-z]+", row["Wrong"])) & tags)
            for share in re.findall(r"([\d.]+)%", row["Missed"]):
                self.assertLessEqual(float(share), 50)

    def test_masks_are_the_files_and_those_that_predict_writes(self):
        draw = random.Random(0)
        masks = {}
        for index in range(20):
            mask = masks[f"{index}.png"] = [draw.choices(range(3), k=10) for _ in range(6)]
            write_png(self.folder / f"masks/{index}.png", mask)
            write_png(self.folder / f"images/{index}.png",
                      [[60 * label + draw.randrange(90) for label in row] for row in mask])
        self.train_on('path: "images" mask_path: "masks" mean_value: 100 std_value: 30',
                      "layer { type: kConvolution convolution_conf { num_filters: 3 kernel: 1 } }"
                      "layer { type: kSoftmaxLoss }")
        page = self.report()
        self.assert_has_the_figures_of_test(page)
        self.succeed("predict", "job.conf", "--input", "images", "--output", "answers/")
        labels = {bytes.fromhex(entry.find("i").get("style").removeprefix("color:#")):
                  int(text_of(entry)) for entry in page.part("worst").find("p[@class='legend']")}
        self.assertEqual(len(page.cards()), 6)
        for card in page.cards():
            name = card.findtext("p").removeprefix("images/")
            truth, answer = ([labels[pixel] for pixel in shown_pixels(image)]
                             for image in card.findall(".//img")[1:])
            self.assertEqual(truth, [label for row in masks[name] for label in row])
            written = png_pixels((self.folder / "answers" / name).read_bytes())
            self.assertEqual(answer, [pixel[0] for pixel in written])

    def test_a_forecast_is_drawn_after_its_window_and_beside_the_last_value(self):
        sales = [round(500 + 100 * math.sin(day) + day) for day in range(100)]
        self.write_table(["sales"], [[one] for one in sales])
        self.train_on('path: "data.csv" target_column: "sales" window: 8 horizon: 2', REGRESSOR)
        page = self.report("--worst", 1000)
        firsts = []
        for chart in page.part("worst").iter("figure"):
            firsts.append(first := int(chart.findtext(".//p[@class='source']").split(":")[1]) - 2)
            drawn = points(chart.find(".//g[@class='blue']/path"))
            for (_, y), value in zip(drawn, sales[first - 8:first + 2], strict=True):
                self.assertAlmostEqual(value_at(chart, y), value, delta=0.5)
        repeated = page.chart("RMSE of sales").findall(".//g[@class='faint']/circle/title")
        for step, title in zip(range(2), repeated, strict=True):
            squares = [(sales[first + step] - sales[first - 1]) ** 2 for first in firsts]
            self.assertAlmostEqual(number(title.text.split()[1]),
                                   math.sqrt(sum(squares) / len(squares)), delta=0.05)
        chart = page.chart("sales+1 through time")
        drawn = points(chart.find(".//g[@class='blue']/path"))
        for (_, y), first in zip(drawn, sorted(firsts), strict=True):
            self.assertAlmostEqual(value_at(chart, y), sales[first], delta=0.5)

    def test_a_language_model_shows_its_hardest_text_which_is_never_overwritten(self):
        text = "the cat sat. " * 90 + "</pre><b>QZ&" + "the cat sat. " * 5
        (self.folder / "book.html").write_text(text)
        self.job.write_text((JOB % ('path: "book.htm*" shape: 12', """
            layer { type: kEmbedding embedding_conf { vocab_size: 20 feature_dim: 8 } }
            layer { type: kInnerProduct innerproduct_conf { num_output: 20 } }
            layer { type: kSoftmaxLoss }""")).replace("kInput", "kText"))
        self.succeed("train", "job.conf")
        page = self.report()
        self.assert_has_the_figures_of_test(page)
        texts = [text_of(card.find("pre")) for card in page.cards()]
        self.assertTrue(all(len(one) == 12 and one in text for one in texts), texts)
        self.assertIn("<", texts[0])
        self.refuse(["report", "job.conf", "--output", "book.html"], "book.html")
        self.assertEqual((self.folder / "book.html").read_text(), text)

    def test_a_job_without_a_test_says_what_it_was_scored_on(self):
        self.edit_job("include: kTest", "include: kVal")
        self.succeed("train", "job.conf", "--set", "validate_freq: 6")
        page = self.report()
        self.assertIn("37 validation samples", text_of(page.part("figures")))
        self.assertEqual(page.figures()["loss"], self.metrics("stripes", "val")[-1]["loss"])
        self.job.write_text(re.sub(r'(?s)layer { name: "data" type: kInput include: kVal.*?} }', "",
                                   self.job.read_text()))
        self.succeed("train", "job.conf", "--overwrite")
        page = self.report()
        self.assertIn("101 training samples", text_of(page.part("figures")))
        self.assertIn("holds no data out", text_of(page.part("figures")))

    def test_a_thousand_classes_fit_a_small_page_and_much_training_data_is_sampled(self):
        self.write_table(["x", "kind"], [[i, f"k{i // 12}"] for i in range(12000)])
        self.job.write_text((JOB % ('path: "data.csv" label_column: "kind"', CLASSIFIER))
                            .replace("batchsize: 16 hold_out: 0.3", "batchsize: 100"))
        self.succeed("train", "job.conf", "--steps", 2)
        page = self.report()
        self.assertIn("10,000 training samples, drawn at random", text_of(page.part("figures")))
        classes = [row for table in page.part("classes").findall(".//table")[:2]
                   for row in rows_of(table)]
        self.assertEqual(len({row["Class"] for row in classes if row["Samples"] != "0"}), 1000)
        self.assertTrue(all(row["True"] == row["kind"] for row in page.worst_rows()))
        self.assertLess(page.size, 400_000)

    def test_curves_take_any_number_of_lines_and_keep_a_lone_spike(self):
        self.succeed("train", "job.conf")
        lines = [{"phase": "train", "step": step, "samples": 13, "loss": 1 + step % 2}
                 for step in range(50_000)]
        lines[20_000]["loss"] = 9
        lines[30_000]["loss"] = 20  # A later line replaces it.
        lines += [{**lines[30_000], "loss": 1}, {**lines[-1], "step": 50_000, "loss": None}, [1]]
        (self.folder / "stripes/metrics.jsonl").write_text(
            "".join(json.dumps(line) + "\r\n" for line in lines) + '{"phase":"train","step":6')
        (self.folder / "test-images").unlink()
        self.refuse(["report", "job.conf", "--output", "page.html"], "test-images", "--curves-only")
        page = self.report("--curves-only")
        chart = page.chart("Loss")
        heights = [y for _, y in points(chart.find(".//path[@class='band']"))]
        self.assertAlmostEqual(value_at(chart, min(heights)), 9, delta=0.01)
        self.assertAlmostEqual(value_at(chart, points(chart.find(".//path[@class='line']"))[5][1]),
                               1.5, delta=0.01)
        self.assertLess(page.size, 40_000)

    def test_a_run_may_be_going_resumed_or_stopped_early(self):
        self.refuse(["report", "job.conf", "--output", "page.html"], "no run to report on")
        driver, _ = self.start_endless("stripes", "--set", "checkpoint_seconds: 0")
        page = self.report()
        self.assertRegex(page.part("progress").text, "^Still training")
        self.assertIn("no checkpoint yet", text_of(page.part("figures")))
        self.assertIsNone(driver.poll())
        driver.terminate()
        driver.wait()
        self.succeed("train", "job.conf", "--overwrite", "--steps", 6)
        shutil.copy(self.folder / "stripes/checkpoint/step6.safetensors", self.folder)
        self.succeed("train", "job.conf", "--resume")
        page = self.report()
        self.assertEqual(page.part("progress").text, "Trained for 12 steps.")
        self.assertEqual([one.text for one in page.chart("Loss").findall(".//g[@class='blue']//title")],
                         [f"{one['step']}: {one['loss']:.4f}" for one in self.metrics("stripes", "train")])
        self.assertIsNone(self.report("--checkpoint", "step6.safetensors").part("curves"))

        draw = random.Random(0)
        self.write_table(["x", "y"], [[draw.random(), draw.random()] for _ in range(40)])
        self.train_on('path: "data.csv" target_column: "y"', REGRESSOR, "--steps", 5000,
                      "--set", "early_stopping { patience: 2 }")
        page = self.report()
        self.assertRegex(page.part("progress").text, r"^Stopped early at step \d+ of 5,000: loss")
        self.assertRegex(text_of(page.part("figures")), "best weights.* on 12 validation samples")

    def test_no_file_of_the_job_is_overwritten(self):
        self.succeed("train", "job.conf")
        (self.folder / "notes.txt").write_text("mine")
        own = ["job.conf", "test-images", "stripes/metrics.jsonl", "notes.txt",
               "stripes/checkpoint/step12.safetensors"]
        before = [(self.folder / name).read_bytes() for name in own]
        for index, name in enumerate(own):
            (self.folder / f"{index}.html").symlink_to(name)
            for output in [name, f"{index}.html"]:
                self.refuse(["report", "job.conf", "--output", output], output)
        self.assertEqual([(self.folder / name).read_bytes() for name in own], before)
        self.refuse(["report", "job.conf", "--output", "no/page.html"], "folder does not exist")


if __name__ == "__main__":
    unittest.main()

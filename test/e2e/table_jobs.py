"""Small tables, and a perceptron that reads them, for tests of what a checkpoint pins."""

import json
import random

from harness import JobTest, write_idx

JOB = """\
name: "job" train_steps: 30
updater { type: kAdamW learning_rate { type: kFixed base_lr: 0.01 } }
neuralnet {
  layer { name: "data" type: kInput store_conf {
    path: "table.csv" label_column: "y" batchsize: 10 hold_out: 0.2 } }
  layer { name: "hidden" type: kInnerProduct innerproduct_conf { num_output: 8 } }
  layer { name: "bend" type: kReLU }
  layer { name: "scores" type: kInnerProduct }
  layer { name: "loss" type: kSoftmaxLoss }
}
"""


def store(settings):
    """Options that change the input layer."""
    return ["--set", f'neuralnet {{ layer {{ name: "data" store_conf {{ {settings} }} }} }}']


def rows(count, seed=0):
    """Lines of three numbers and a class that is noise, so that each row has a loss of its own."""
    draw = random.Random(seed)
    return [",".join([*(f"{draw.uniform(-1, 1):.4f}" for _ in range(3)), draw.choice("ab")])
            for _ in range(count)]


class TableTest(JobTest):
    """job.conf trains on table.csv, of 100 rows, and holds out 20."""

    def setUp(self):
        super().setUp()
        self.job.write_text(JOB)
        self.rows = rows(100)
        self.write_table(self.rows)

    def write_table(self, lines, name="table.csv"):
        (self.folder / name).write_text("\n".join(["p,q,r,y", *lines]) + "\n")

    def scored(self, *arguments):
        """The step, the samples and the loss of `lionet test`."""
        line = json.loads(self.succeed("test", *(arguments or ["job.conf"])).stdout)
        return line["step"], line["samples"], round(line["loss"], 5)

    def predicted(self, *arguments):
        return self.succeed("predict", *(arguments or ["job.conf"]), "--input", "table.csv").stdout


class OrderTest(JobTest):
    """job.conf trains on records that hold their own numbers, 0 to 39, and writes them out."""

    def setUp(self):
        super().setUp()
        write_idx(self.folder / "numbers.idx", [40, 1], range(40))
        write_idx(self.folder / "labels.idx", [40], [number % 2 for number in range(40)])
        (self.folder / "numbers.csv").write_text("".join(f"{n % 2},{n}\n" for n in range(40)))
        self.write_job("kInput", 'path: "numbers.idx" label_path: "labels.idx"')

    def write_job(self, kind, settings):
        self.job.write_text(f"""name: "job" train_epochs: 2
            updater {{ type: kSGD learning_rate {{ type: kFixed base_lr: 0.001 }} }}
            neuralnet {{
              layer {{ name: "data" type: {kind}
                       store_conf {{ {settings} shape: 1 batchsize: 4 }} }}
              layer {{ name: "seen" type: kCSVOutput store_conf {{ path: "seen.csv" }} }}
              layer {{ name: "scores" type: kInnerProduct srclayers: "data"
                       innerproduct_conf {{ num_output: 2 }} }}
              layer {{ type: kSoftmaxLoss }} }}""")

    def seen(self):
        lines = (self.folder / "seen.csv").read_text().splitlines()
        return [int(float(line.split(",")[-1])) for line in lines]

"""`lionet check --dot`, as Graphviz reads it."""

import shutil
import subprocess
import unittest
from xml.etree import ElementTree

from peers import PeerTest, skip_script

if not shutil.which("dot"):
    skip_script("it needs Graphviz")


class Dot(PeerTest):
    def drawn(self, *options):
        """The lines of each box, by its first, and the number of arrows."""
        text = self.succeed("check", "job.conf", "--dot", *options).stdout
        run = subprocess.run(["dot", "-Tsvg"], input=text, text=True, capture_output=True,
                             check=True)
        groups = ElementTree.fromstring(run.stdout).findall(".//{*}g")
        boxes = [[" ".join(line.text.split()) for line in group.findall("{*}text")]
                 for group in groups if group.get("class") == "node"]
        arrows = sum(group.get("class") == "edge" for group in groups)
        return {box[0]: " | ".join(box[1:]) for box in boxes}, arrows

    def test_layers_shapes_and_arrows(self):
        boxes, arrows = self.drawn()
        self.assertEqual((len(boxes), arrows), (8, 8))
        self.assertEqual(boxes["conv"], "kConvolution | 5x6x6, 50 parameters")

    def test_who_computes_what(self):
        self.edit_job('name: "conv"', 'name: "conv" partition_dim: 1')
        boxes, _ = self.drawn("--workers", 2)
        self.assertIn("worker 0 | 6 rows | worker 1 | 7 rows", boxes["pool"])
        self.assertIn("worker 0 | 2 features | worker 1 | at least 2 features", boxes["conv"])
        self.assertIn("receives", boxes["conv"])
        self.assertNotIn("receives", boxes["pool"])

    def test_a_name_stays_text(self):
        self.edit_job('name: "loss"', r'name: "<b>&\"x\" \\N>]"')
        self.assertIn(r'<b>&"x" \N>]', self.drawn()[0])


if __name__ == "__main__":
    unittest.main()

"""Opens the real TensorBoard in a browser, on a run with `debug` and two workers.

    sudo apt-get install chromium chromium-driver python3-selenium
    pip install tensorboard
    LIONET=$PWD/build/test/lionet /usr/bin/python3 test/manual/tensorboard_page.py

Every curve must have its chart on the page, and points. The page is saved as tensorboard.png.
"""

import json
import re
import shutil
import subprocess
import sys
import unittest
import urllib.parse
import urllib.request
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import JobTest

LAYERS = ["conv", "norm", "scores"]  # A page holds 12 charts.
CURVES = {
    "train": {"loss", "accuracy", "learning_rate", "samples_per_s", "wait_ms_per_step"},
    "test": {"loss", "accuracy"},
    "layers": {f"{kind}/{layer}" for kind in ["activation", "gradient"] for layer in LAYERS},
}


class Page(JobTest):
    def serve(self, folder):
        """Returns TensorBoard's address."""
        server = subprocess.Popen(["tensorboard", "--logdir", folder, "--host", "127.0.0.1",
                                   "--port", "0"], stderr=subprocess.PIPE, text=True)
        self.addCleanup(server.communicate)
        self.addCleanup(server.terminate)
        for line in server.stderr:
            if address := re.search(r"TensorBoard .* at (http://127\S+)", line):
                return address[1]
        self.fail("TensorBoard did not start")

    def browser(self):
        options = webdriver.ChromeOptions()
        # Root, as in a container, has no sandbox. The page is our own.
        for flag in ["--headless", "--no-sandbox", "--disable-background-networking",
                     "--window-size=2000,2100"]:
            options.add_argument(flag)
        browser = webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)
        self.addCleanup(browser.quit)
        return browser

    def test_every_curve_is_drawn(self):
        self.train("run", "--workers", 2, "--steps", 200, "--set", "debug: true disp_freq: 10 "
                   "test_freq: 20 updater { learning_rate { type: kCosine } }")
        address = self.serve(self.folder / "run/tensorboard")

        def served():
            with urllib.request.urlopen(address + "data/plugin/scalars/tags") as answer:
                runs = json.load(answer)
            return all(tags <= set(runs.get(run, [])) for run, tags in CURVES.items())

        self.wait_until(served)
        browser = self.browser()

        def drawn():
            """The titles of the cards whose chart has a line."""
            cards = browser.find_elements(By.CSS_SELECTOR, "scalar-card-component")
            return {card.find_element(By.CSS_SELECTOR, ".tag").get_attribute("title")
                    for card in cards
                    if card.find_elements(By.CSS_SELECTOR, "line-chart svg path[d]")}

        tags = set().union(*CURVES.values())
        query = urllib.parse.urlencode({"forceSVG": "true", "tagFilter": "|".join(tags)})
        browser.get(f"{address}?{query}#timeseries")
        try:
            self.wait_until(lambda: drawn() >= tags, 60)
        finally:
            browser.save_screenshot("tensorboard.png")


if __name__ == "__main__":
    unittest.main()

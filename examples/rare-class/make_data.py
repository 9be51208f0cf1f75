#!/usr/bin/env python3
"""Writes payments.csv: made-up card payments, of which about one in seventy is a fraud."""

import csv
import math
import random

ROWS = 40000
SHOPS = {"grocery": -1.0, "fuel": -0.5, "restaurant": -0.7, "electronics": 0.9, "travel": 0.5}


def payment(draw: random.Random) -> list[str | float]:
    shop = draw.choice(list(SHOPS))
    size, distance = draw.gauss(0, 1), draw.gauss(0, 1)
    hour = draw.randrange(24)
    online = draw.random() < 0.3
    recent = min(int(draw.expovariate(0.7)), 9)
    # A large payment is suspect only online, and a far one only in a shop.
    risk = (-7.4 + SHOPS[shop] + 1.5 * (hour < 5) + 0.5 * recent
            + (1.2 + 1.8 * size if online else 1.6 * distance))
    fraud = draw.random() < 1 / (1 + math.exp(-risk))
    return [round(40 * math.exp(size / 2), 2), round(8 * math.exp(distance / 2), 1), hour, shop,
            "online" if online else "shop", recent, "fraud" if fraud else "fair"]


def main() -> None:
    draw = random.Random(0)
    with open("payments.csv", "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["amount", "km_from_home", "hour", "shop", "channel", "last_hour",
                        "outcome"])
        table.writerows(payment(draw) for _ in range(ROWS))


if __name__ == "__main__":
    main()

"""Writes sales.csv: three years of daily sales in four made-up shops."""

import csv
import datetime
import math
import random

SHOPS = {"harbour": 320, "market": 540, "station": 710, "uptown": 430}  # An ordinary day's sales.
WEEK = [0.85, 0.8, 0.9, 1.0, 1.2, 1.4, 0.85]  # From Monday.
FIRST_DAY = datetime.date(2022, 1, 1)
DAYS = 3 * 365


def main() -> None:
    draw = random.Random(0)
    with open("sales.csv", "w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["date", "shop", "sales"])
        moods = dict.fromkeys(SHOPS, 0.0)  # Each shop's luck, which drifts over weeks.
        for day in (FIRST_DAY + datetime.timedelta(days) for days in range(DAYS)):
            season = 1 + 0.2 * math.sin(2 * math.pi * day.timetuple().tm_yday / 365)
            for shop, usual in SHOPS.items():
                moods[shop] = 0.95 * moods[shop] + draw.gauss(0, 0.02)
                sales = usual * WEEK[day.weekday()] * season * (1 + moods[shop])
                table.writerow([day, shop, round(sales * draw.gauss(1, 0.04))])


if __name__ == "__main__":
    main()

"""`lionet convert` writes SINGA's kvfile, which is decoded here without Lionet's own reader."""

import array
import random
import statistics
import struct
import unittest

from harness import JobTest


def varint(stream):
    number = 0
    for place, byte in enumerate(stream):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            break
    return number


def decode_record(value):
    record = {"shape": []}
    stream = iter(value)
    for tag in stream:
        number = varint(stream)
        if tag == 0x08:
            record["shape"].append(number)
        elif tag == 0x10:
            record["label"] = number
        else:
            body = bytes(next(stream) for _ in range(number))
            record |= {"pixel": body} if tag == 0x1A else {"data": list(array.array("f", body))}
    return record


def read_kvfile(path):
    data, parts = path.read_bytes(), []
    while data:
        (length,) = struct.unpack_from("<Q", data)
        parts.append(data[8:8 + length])
        data = data[8 + length:]
    return {key.decode(): decode_record(value)
            for key, value in zip(parts[::2], parts[1::2], strict=True)}


class Convert(JobTest):
    @staticmethod
    def with_defaults(arguments):
        if arguments[0] == "convert":
            return [*map(str, arguments)]
        return JobTest.with_defaults(arguments)

    def records(self, *arguments):
        self.succeed("convert", *arguments, "--output", "out.bin")
        return list(read_kvfile(self.folder / "out.bin").values())

    def test_idx_keeps_its_bytes_labels_and_shape(self):
        records = self.records("test-images", "--labels", "test-labels")
        self.assertEqual(b"".join(record["pixel"] for record in records),
                         (self.folder / "test-images").read_bytes()[16:])
        self.assertEqual(bytes(record["label"] for record in records),
                         (self.folder / "test-labels").read_bytes()[8:])
        self.assertEqual(records[0]["shape"], [8, 8])
        self.assertEqual(list(read_kvfile(self.folder / "out.bin"))[:2], ["00000000", "00000001"])

    def test_a_job_trains_to_the_same_bits_on_its_converted_inputs(self):
        expected = self.train("idx")
        for phase in ["train", "test"]:
            self.succeed("convert", "job.conf", "--phase", phase, "--output", f"{phase}.bin")
        for phase in ["train", "test"]:
            self.edit_job(f'"idx" path: "{phase}-images" label_path: "{phase}-labels"',
                          f'"kvfile" path: "{phase}.bin"')
        self.assertEqual(self.train("kvfile"), expected)
        self.assertEqual(self.metrics("kvfile", "test"), self.metrics("idx", "test"))

    def test_csv_as_a_spreadsheet_saves_it(self):
        (self.folder / "my table.csv").write_text("\ufefflabel;a;b\r\n2;0.5;-1\r\n0;255;7\r\n")
        self.assertEqual(self.records("my table.csv"),
                         [{"shape": [2], "label": 2, "data": [0.5, -1]},
                          {"shape": [2], "label": 0, "pixel": bytes([255, 7])}])
        self.assertEqual(self.records("my table.csv", "--store", "has_label: false")[0],
                         {"shape": [3], "data": [2, 0.5, -1]})

    def test_mean_and_std_are_floats_and_a_constant_gets_a_deviation_of_one(self):
        rows = [[0, 1e6 + value, 0.1, 4 * value] for value in [1, 2, 6]]
        (self.folder / "a.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
        self.succeed("convert", "a.csv", "--output", "a.bin")
        self.succeed("convert", "a.bin", "--backend", "kvfile", "--store", "shape: 3",
                     "--mean", "mean.bin", "--std", "std.bin")
        spread = statistics.pstdev([1, 2, 6])
        for key, expected in {"mean": [1e6 + 3, 0.1, 12], "std": [spread, 1, 4 * spread]}.items():
            self.assertEqual(read_kvfile(self.folder / f"{key}.bin"),
                             {key: {"shape": [3], "data": list(array.array("f", expected))}})

    def write_cifar(self):
        folder = self.folder / "cifar-10-batches-bin"
        folder.mkdir()
        images = [random.Random(batch).randbytes(3072) for batch in range(5)]
        for batch, image in enumerate(images):
            (folder / f"data_batch_{batch + 1}.bin").write_bytes(bytes([9 - batch]) + image)
        return folder, images

    def test_cifar_by_folder_and_by_file(self):
        folder, images = self.write_cifar()
        expected = [{"shape": [3, 32, 32], "label": 9 - batch, "pixel": image}
                    for batch, image in enumerate(images)]
        self.assertEqual(self.records(f"{folder.name}/"), expected)
        self.assertEqual(self.records(folder / "data_batch_2.bin"), expected[1:2])

    def test_bad_input_leaves_every_file_as_it_was(self):
        folder, _ = self.write_cifar()
        (folder / "data_batch_4.bin").write_bytes(bytes(5000))
        (self.folder / "test_batch").write_bytes(b"\x80\x02}q" * 1000)
        (self.folder / "priced.csv").write_text("area,price\n1,2\n3,4\n")
        (self.folder / "ragged.csv").write_text("1,2,3\n1,2\n")
        (self.folder / "out.bin").write_text("an earlier result")
        before = {file: file.read_bytes() for file in self.folder.iterdir() if file.is_file()}
        out = ["--output", "out.bin"]
        for arguments, *texts in [
            ([folder.name, *out], "data_batch_4.bin", "truncated in record 2"),
            (["test_batch", *out], "binary version"),
            (["ragged.csv", *out], "ragged.csv:2"),
            (["absent.csv", *out], "absent.csv", "no such file"),
            (["test-images", *out], "--backend"),
            (["test-images", "--backend", "csv", *out], "textfile"),
            (["test-images", "--backend", "kvfile", *out], "not a kvfile"),
            (["test-images", "--labels", "train-labels", *out], "101 labels", "37 records"),
            (["ragged.csv", "--store", "has_lable: false", *out], "--store", "has_label"),
            (["job.conf", "--phase", "val", *out], "val phase has no input"),
            (["job.conf", "--layer", "conv", *out], "--layer", "data"),
            (["job.conf"], "--output"),
            (["priced.csv", "--store", 'target_column: "price"', *out], "target_column"),
            (["job.conf", "--output", "./train-labels"], "data of the job"),
            (["job.conf", "--mean", "out.bin", *out], "named twice"),
            (["job.conf", "--output", folder.name], "plain file"),
            (["job.conf", "--output", "absent/out.bin"], "folder does not exist"),
        ]:
            with self.subTest(arguments):
                self.refuse(["convert", *arguments], *texts)
        self.assertEqual({file: file.read_bytes() for file in self.folder.iterdir()
                          if file.is_file()}, before)


if __name__ == "__main__":
    unittest.main()

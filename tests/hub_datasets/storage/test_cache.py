from hub_datasets import load, windows


def test_cache_rebuilds_truncated_files(root, tmp_path):
    def read_first_window():
        return windows(load("plant", root)["test"], 5, shared=True)[0]["x"].tolist()

    expected = read_first_window()
    for length in (1_000, 0):
        for path in (tmp_path / "cache/gtx-eval").iterdir():
            path.write_bytes(path.read_bytes()[:length])
        assert read_first_window() == expected

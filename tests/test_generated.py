from tests.generated import ROOT, expected


def test_generated_files_are_up_to_date():
    stale = [
        str(path.relative_to(ROOT))
        for path, text in expected().items()
        if not path.exists() or path.read_text() != text
    ]
    assert stale == [], "run `make generate`"

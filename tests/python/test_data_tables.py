"""CSV, JSON Lines and SQLite, against Python's own modules."""

import contextlib
import csv
import gzip
import io
import json
import random
import re
import sqlite3

import pytest

from heddle.data import CsvDataset, JsonlDataset, Loader, Padding, SqliteDataset


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "table"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def same(dataset, rows):
    """Compares types too, as 1 == 1.0 == True."""
    assert repr(list(dataset)) == repr(rows)


CLEAN = "name,count,price\nZoë,3,1.5\nBo,-12,2\n"
ROWS = [{"name": "Zoë", "count": 3, "price": 1.5}, {"name": "Bo", "count": -12, "price": 2.0}]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        *(("\ufeff" + CLEAN).encode(code) for code in "utf-8 utf-16le utf-16be utf-32le".split()),
        *(CLEAN.replace("\n", end) for end in ["\r\n", "\r", "\r\r\n", "\n \n", ",,\n"]),
        *(CLEAN.replace(",", delimiter) for delimiter in [";", "\t", "|", ", "]),
        GERMAN,
        "sep=;\r\n" + GERMAN,
        "Sales\n" + GERMAN,
        "Sales,,\n,,\n" + CLEAN,
        "# made today, by us\n" + CLEAN,
        "# made today, by us, for you\n" + CLEAN,
        "# a, b, c\n# d\n" + CLEAN,
        CLEAN + ",,\n,,\n\n\x1a",
        CLEAN.replace("-", "\u2212"),
        '"name", "count", "price"\n"Zoë", "3", "1.5"\n"Bo", -12 , 2\n',
        "name,count,price\nZoë,3,1.5,\nBo,-12,2,\n",
    ],
)
def test_csv_as_people_save_it(save, content):
    same(CsvDataset(save(content)), ROWS)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_csv_reads_what_the_csv_module_writes(save, delimiter, quoting):
    draw = random.Random(0)
    rows = [
        {
            "text": "x" + "".join(draw.choices('ab é😀,;\t|"\n', k=draw.randrange(8))),
            "integer": draw.randrange(-(2**63), 2**63),
            "real": draw.random() * 10.0 ** draw.randrange(-300, 300),
            "flag": draw.random() < 0.5,
        }
        for _ in range(200)
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    same(CsvDataset(save(text.getvalue())), rows)


@pytest.mark.parametrize(
    ("content", "options", "column"),
    [
        ("x,y\n007,1\n12,2\n", {}, ["007", "12"]),
        ("x\n1\n99999999999999999999\n", {}, ["1", "99999999999999999999"]),
        ("x,y\n,1\nNA,2\n3,3\n", {}, [None, None, 3]),
        ("x,y\n,1\nNA,2\nDE,3\n", {}, ["", "NA", "DE"]),
        ("x\n1\n-inf\n1e3\n", {}, [1.0, float("-inf"), 1000.0]),
        ('x\n""\n"a\r\nb"\n', {}, ["", "a\nb"]),
        ("x\na;b\nc\nd\n", {}, ["a;b", "c", "d"]),
        (",x\n0,a\n1,b\n", {}, ["a", "b"]),
        ("x\n1,5\n2,5\n3,5\n", {"decimal": ","}, [1.5, 2.5, 3.5]),
        ("x,NA,EU\na,1,2\n", {}, ["a"]),
        ("true,x\n1,0\n", {}, [0]),
        ("# w,x,y\na,b,\nc,d,1\n", {}, ["b", "d"]),
        ("# w,x\n1,2\n", {}, [2]),
        ("x,y\nmean,1\nkind,2\nmean,3\n", {}, ["mean", "kind", "mean"]),
        ("x\né\n".encode("latin-1"), {"encoding": "latin-1"}, ["é"]),
        ("x;y\n1,234;0,5\n", {}, [1.234]),
        ("x;y\n1.234;1\n12.345,5;2\n", {"thousands": "."}, [1234.0, 12345.5]),
        ("x;y\n1\u202f234;1\n", {"thousands": " "}, [1234]),
        ("x\n1,5\n2,25\n", {"decimal": ",", "skip_rows": 0}, [1.5, 2.25]),
        ("x\ty\n6,22\t1\n4\t2\n", {"text_columns": ["x"]}, ["6,22", "4"]),
        ('x\ty\n"a" b\t1\n', {"quoted": False}, ['"a" b']),
        ('x\ty\n"a\t1\nb"\t2\n', {"quoted": False}, ['"a', 'b"']),
        ('x\ty\n"a\t1\nb"\t2\n', {"quoted": True}, ["a\t1\nb"]),
        ('x\ty\n"a\nb"\t2\n', {}, ["a\nb"]),
        ('x,y\n"a,\nb",2\n', {}, ["a,\nb"]),
        ("x,y\n\na,b\n\nc,d\n", {}, ["a", "c"]),
        ("x,y\n\na,1\nc,2\n", {}, ["a", "c"]),
        ("Chats, May\nx,y\na,b\n", {"skip_rows": 1}, ["a"]),
        ("1,2\n3,4\n", {"columns": ["x", "y"]}, [1, 3]),
        ("x,2020\na,1\n", {"skip_rows": 0}, ["a"]),
        ("Chats\nx,y\na,b\n", {"skip_rows": 1}, ["a"]),
        ("x,y\na,1\nTotal,1\n", {"skip_footer": 1}, ["a"]),
        ("x,y\né€,1\n".encode("cp1252"), {"encoding": "cp1252"}, ["é€"]),
    ],
)
def test_csv_columns(save, content, options, column):
    same((row["x"] for row in CsvDataset(save(content), **options)), column)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header and no rows"),
        ("x,y\n", "line 1: the table that starts here has no rows"),
        ('x,y\n"a\nb",1\nc,d,2\ne,3\n', "line 4: the count of cells is 3, where line 2 has 2"),
        ("x,y,z\n1,2\n", "line 2: the count of cells is 2"),
        ("x,y\na,b,1\n", "line 2: '1' is in column 3"),
        ('x,y\n1,2\n"a,3\n', "line 3: a quote is never closed"),
        ('x,y\n"a" b,3\n', "line 2: a cell opens with a quote"),
        ("x,y\n1,1\n2,2\n?,3\n", "line 4: '?' in the column 'x' is no number"),
        ("x;y\n1,234;1\n", "line 2: '1,234' in the column 'x' may have decimals or thousands"),
        ("x;y\n1.234;1\n", "may have decimals or thousands"),
        ("x;y\n1,5;1\n2.5;2\n", "line 3: '2.5' in the column 'x' has a decimal point"),
        ("x\ty\n6,22\t1\n", "give decimal=','"),
        ('x,y\n"1,234.5",1\n', "give `thousands`"),
        ("1,2\n3,4\n", "line 1: '1' is a number"),
        ("x\n1,5\n2,25\n", "line 2: '1' is a number"),
        ("text\nhello, you\nwell, then\n", "line 2: this has more cells than the line above"),
        ('x\ty\nc\t0\n"a\t1\nb"\t2\n', "line 3: a quote joins the next line"),
        ('x|y\n1|"a\n2|b\n3|5"', "line 2: a quote joins the next line"),
        ("Chats, May\nx,y\na,b\n", "line 1 may be a title; if it is, give skip_rows=1"),
        ("Chats,May\n\nx,y\na,b\n", "line 1 may be a title; if it is, give skip_rows=2"),
        ("Chats;May\nPrompt;Response\na;b\n", "line 1 may be a title"),
        ("Reviews\ntext\ngood\n", "line 1 may be a title"),
        ("# ours\nx\na\n", "line 1 may be a title"),
        ("a,b;c\n1,2;3\n", "give the delimiter"),
        ("x,x\n1,2\n", "two columns are named 'x'"),
        ("x,y\na,b\nx,y\nc,d\n", "line 3: the names of the columns come again"),
        ("x,y\na,1\nTotal,1\n", "line 3: the row 'total' looks like a total"),
        ("x,y\na,1\nb,\nc,2\nTotal,3\n", "line 5: the row 'total' looks like a total"),
        ("x,y\naverage,1\npoor,2\nTotal,3\n", "line 4: the row 'total'"),
        ("x,y\na,1\nTotal,3\nAverage,1.5\n", "give skip_footer=2"),
        ("x,y\na,1\nTOTAL (2 items),3\n", "line 3: the row 'total'"),
        ("id,x,y\n1,1,5\n2,2,6\n\n,3,11\n", "line 5: the row '3' looks like a total"),
        ("Sales, final\nx,y\nN,1\nS,2\n", "under a title, give skip_rows=1"),
        ("# name, city\nAl,Rome\nBo,Oslo\n", "line 1 may be a title"),
        ("cat,true\ndog,false\n", "line 1: 'true' is a value"),
        ("cat,NA\ndog,1\n", "line 1: 'NA' is a value"),
        ("x,y\na,1\né,2\n".encode("cp1252"), "line 3: the byte 0xe9 is not UTF-8"),
        ("x,y\na,1\n".encode("utf-16le"), "line 1: there is a null byte"),
        ("x,y\na,1\n".encode("utf-16")[:-1], "line 2: the text is not valid UTF-16"),
        (gzip.compress(b"x,y\n", mtime=0), "gzip"),
    ],
)
def test_csv_in_doubt_is_refused(save, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        CsvDataset(save(content))


def test_decimal_commas_do_not_hide_a_delimiter(save):
    with pytest.raises(ValueError, match="line 2: this has more cells"):
        CsvDataset(save("Title\ntext,label\nfoo,pos\nbar,neg\n"), decimal=",")


CHATS = [
    {"messages": [{"role": "user", "content": "é\u2028😀\n\0"}], "ids": [1, 2], "score": -0.5},
    {"messages": [], "ids": [-(2**63)], "score": 1e300},
    {"messages": [{"tool": None, "ok": True}], "ids": [], "score": 2.0},
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\n\t\n"])
def test_jsonl_reads_what_the_json_module_writes(save, encoding, end):
    lines = [json.dumps(chat, ensure_ascii=encoding == "utf-8-sig") for chat in CHATS]
    dataset = JsonlDataset(save(end.join(lines).encode(encoding)))
    same(dataset, CHATS)
    batch = next(iter(Loader(dataset, 3, padding=Padding(9))))
    assert batch["messages"] == [chat["messages"] for chat in CHATS]
    assert batch["ids"].tolist() == [[1, 2], [-(2**63), 9], [9, 9]]


def test_jsonl_numbers_keep_one_type_and_every_digit(save):
    dataset = JsonlDataset(save(f'{{"x": [1], "id": {2**63}}}\n{{"x": [0.5], "id": {10**30}}}'))
    same(dataset, [{"x": [1.0], "id": str(2**63)}, {"x": [0.5], "id": str(10**30)}])
    nested = JsonlDataset(save('{"m": {"w": 1}, "w": 1}\n{"m": {"w": 0.5}, "w": 2}'))
    same(nested, [{"m": {"w": 1.0}, "w": 1}, {"m": {"w": 0.5}, "w": 2}])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"a": 1', "at byte 8, unexpected end of input"),
        ('{"a": NaN}', "at byte 7.*JSON has no NaN"),
        ('{"a": 1} {"a": 2}', "at byte 10"),
        ('{"a": 1e999}', "overflow"),
        ('{"a": 1, "a": 2}', "the key 'a' twice"),
        ('[{"a": 1}]', "JSON array"),
        ("5", "there is an integer"),
        ('{"a":' + "[" * 1000, "nested more than 128 deep"),
    ],
)
def test_jsonl_errors_name_the_line(save, line, message):
    with pytest.raises(ValueError, match=f"table: line 3: .*{message}"):
        JsonlDataset(save('{"a": 0}\r\n\r\n' + line))


def test_a_sample_that_does_not_collate_is_named_by_its_line(save):
    dataset = JsonlDataset(save('{"a": 1}\n\n{"a": null}\n'))
    with pytest.raises(ValueError, match=r"sample 0 \(line 3 of .*table\): .*'a' is null"):
        list(Loader(dataset.subset([1, 0]), 2))


ODD_NAME = 'my "rows"; DROP TABLE other'


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "rows?.db"
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(f"""
            CREATE TABLE [{ODD_NAME}] (id INTEGER, text TEXT, score NUMERIC, data BLOB);
            CREATE TABLE other (x);
            CREATE INDEX by_x ON other (x);
            CREATE VIEW doubled AS SELECT 2 * x AS y FROM other ORDER BY x;
            INSERT INTO other VALUES (3), (1), (2);""")
        rows = [(2**62, "é\0'", 1.0, b"\0\xff"), (1, None, 0.5, b""), (2, "", None, None)]
        connection.executemany(f"INSERT INTO [{ODD_NAME}] VALUES (?, ?, ?, ?)", rows)
    return path


def test_sqlite_tables_match_the_sqlite3_module(database):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.row_factory = sqlite3.Row
        expected = [dict(row) for row in connection.execute(f"SELECT * FROM [{ODD_NAME}]")]
    rows = list(SqliteDataset(database, ODD_NAME))
    for row in rows[:2]:
        row["data"] = bytes(row["data"].tolist())
    assert rows == expected and isinstance(rows[0]["score"], float)
    same(SqliteDataset(database, "doubled"), [{"y": 2}, {"y": 4}, {"y": 6}])


def test_sqlite_is_a_snapshot_that_holds_no_lock(database):
    table = SqliteDataset(database, "OTHER")
    sql = "SELECT x FROM other WHERE x > ? AND x != ? ORDER BY x; -- two"
    query = SqliteDataset(database, query=sql, parameters=[1, "' OR 1"])
    with contextlib.closing(sqlite3.connect(database, timeout=0)) as connection, connection:
        connection.execute("DELETE FROM other")
    assert [batch["x"].item() for batch in Loader(table, num_workers=2)] == [3, 1, 2]
    same(query, [{"x": 2}, {"x": 3}])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give a table or a query; the tables are 'doubled'"),
        ({"table": "other; --"}, "there is no table"),
        ({"table": "other", "query": "SELECT 1"}, "not both"),
        ({"query": "DELETE FROM other RETURNING x"}, "change nothing"),
        ({"query": "BEGIN"}, "must give rows"),
        ({"query": "SELECT 1; SELECT 2"}, "exactly one statement"),
        ({"query": "SELECT 1\0 WHERE 0"}, "exactly one statement"),
        ({"query": 'SELECT "typo" FROM other'}, "no such column"),
        ({"query": "SELECT x, x FROM other"}, "two columns are named 'x'"),
        ({"query": "SELECT ?"}, "takes 1 parameters"),
        ({"query": "SELECT CAST(x'ff' AS TEXT) AS t"}, "row 1: the text in 't' is not UTF-8"),
    ],
)
def test_sqlite_refusals_change_nothing(database, options, message):
    before = database.read_bytes()
    with pytest.raises(ValueError, match=message):
        SqliteDataset(database, **options)
    assert database.read_bytes() == before


@pytest.mark.parametrize("reader", [CsvDataset, JsonlDataset, SqliteDataset])
def test_a_missing_file_is_named_and_not_made(tmp_path, reader):
    with pytest.raises(OSError, match="absent: No such file"):
        reader(tmp_path / "absent")
    assert not list(tmp_path.iterdir())

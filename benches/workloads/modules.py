"""Work in modules that the interpreter loads with dlopen, and in the libraries that they need."""

import decimal
import hashlib
import json
import sqlite3

decimal.getcontext().prec = 2000
database = sqlite3.connect(":memory:")
database.execute("create table notes (digest text primary key, body text)")
for number in range(30_000):
    body = json.dumps({"number": number, "words": ["word"] * (number % 200)})
    digest = hashlib.sha256(body.encode()).hexdigest()
    database.execute("insert into notes values (?, ?)", (digest, body))
    (found,) = database.execute("select body from notes where digest = ?", (digest,)).fetchone()
    decimal.Decimal(len(json.loads(found)["words"])) / 7

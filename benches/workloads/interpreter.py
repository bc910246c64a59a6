"""The interpreter's own work: parsing, compiling and printing its standard library."""

import ast
import pathlib

for path in sorted(pathlib.Path(ast.__file__).parent.glob("*.py"))[:40]:
    tree = ast.parse(path.read_bytes())
    compile(ast.unparse(tree), path.name, "exec")

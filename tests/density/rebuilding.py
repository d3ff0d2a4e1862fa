"""Rebuild a PyMC model from a specification's text and tables alone, as a rival would."""

import ast
import re

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import replace_rvs_by_values
from scipy import stats

from pymc_theories.density.expressions import sample
from pymc_theories.paradigms import Wiener

_LISTS = ("covs", "comp_dists", "sequences", "outputs_info", "non_sequences", "taps", "shape")


def array(x):
    if isinstance(x, list):
        is_plain = not any(isinstance(y, pt.Variable) for y in x)
        return np.array(x) if is_plain else pt.stack([array(y) for y in x])
    return pt.as_tensor(np.array(x)) if not isinstance(x, pt.Variable) else x


def number(x):
    x = pt.as_tensor(array(x))
    return x.astype("int64") if x.dtype == "bool" else x


def _applied(function):
    return lambda *x, **options: function(*(pt.as_tensor(array(y)) for y in x), **options)


def _custom(*parameters, logp, **options):
    return pm.CustomDist.dist(*map(array, parameters), logp=logp, **options)


def _of_draws(expression):
    return pm.CustomDist.dist(dist=lambda size: expression)


def _noncentral_t(df, nc):
    @pytensor.wrap_py(itypes=[pt.dvector] * 3, otypes=[pt.dvector])
    def logp(*x):
        return stats.nct.logpdf(*x)

    def density(*x):
        return logp(*(pt.dvector().type.filter_variable(y.astype(float)) for y in x))

    return pm.CustomDist.dist(df, nc, logp=density)


def _stretched_beta(alpha, beta, lower, upper):
    return pm.CustomDist.dist(dist=lambda size: lower + (upper - lower) * pm.Beta.dist(alpha, beta))


FUNCTIONS = {
    "int": lambda x: array(x).astype("int64"),
    "bool": lambda x: array(x).astype(bool),
    "dict": dict,
    "full": lambda shape, x: pt.full(list(shape), array(x)),
    "zeros": lambda shape: pt.zeros(list(shape)),
    "full_like": lambda x, y: pt.second(array(x), array(y)),
    "concatenate": lambda x, axis=0: pt.concatenate([array(y) for y in x], axis),
    "transpose": lambda x, axes=None: pt.transpose(x, axes),
    "ravel": lambda x: pt.as_tensor(array(x)).ravel(),
    "cho_solve": pt.linalg.cho_solve,
    "ifelse": pytensor.ifelse,
    "scan": lambda step, outputs_info, **more: pytensor.scan(
        step,
        outputs_info=[x if isinstance(x, dict | None) else array(x) * 1.0 for x in outputs_info],
        return_updates=False,
        **more,
    ),
    "CustomDist": _custom,
    "DistributionOf": _of_draws,
    "NoncentralT": _noncentral_t,
    "StretchedBeta": _stretched_beta,
    "Wiener": Wiener.dist,
    "LKJCholeskyCov": pm.LKJCholeskyCov.dist,
}


def function(name):
    if name in FUNCTIONS:
        return FUNCTIONS[name]
    if name[0].isupper():
        return getattr(pm, name).dist
    return _applied(next(getattr(x, name) for x in (pt, pt.special, pt.linalg) if hasattr(x, name)))


class _Arrays(ast.NodeTransformer):
    """Make brackets mean arrays, and keep the names of functions apart from those of variables."""

    def wrapped(self, name, *nodes):
        return ast.Call(ast.Name(name, ast.Load()), list(nodes), [])

    def visit_List(self, node):
        return self.wrapped("_array", self.generic_visit(node))

    def visit_Subscript(self, node):
        self.generic_visit(node)
        node.value = self.wrapped("_indexable", node.value)
        return node

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if not isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor):
            node.left, node.right = (self.wrapped("_number", x) for x in (node.left, node.right))
        return node

    def visit_Call(self, node):
        def own(x, is_list):
            return self.generic_visit(x) if is_list and isinstance(x, ast.List) else self.visit(x)

        name = node.func.id
        takes_list = name in ("concatenate", "full", "zeros")
        node.args = [own(x, takes_list and i == 0) for i, x in enumerate(node.args)]
        for keyword in node.keywords:
            keyword.value = own(keyword.value, keyword.arg in _LISTS)
        node.func = self.wrapped("_function", ast.Constant(name))
        return node


def _plain(name):
    return name if name.isidentifier() and name != "lambda" else "q" + name.encode().hex()


def arrays(tables, unit):
    """Read one unit's arrays from the tables."""
    found = {}
    for caption, table in tables.items():
        if caption.startswith("Labels") or unit not in _units(table, unit):
            continue
        own = table.loc[[unit]] if "unit" in table.index.names else table
        cells = {}
        for column in own:
            name, _, rest = column.partition("[:, ")
            cells.setdefault(name, {})[ast.literal_eval(f"({rest[:-1]},)" if rest else "()")] = own[
                column
            ].to_numpy()
        for name, columns in cells.items():
            shape = [n + 1 for n in max(columns)]
            values = np.stack(list(columns.values()), -1).reshape(len(own), *shape)
            found[_plain(name)] = pt.as_tensor(values if "row" in table.index.names else values[0])
    return found


def _units(table, otherwise):
    return table.index.get_level_values("unit") if "unit" in table.index.names else [otherwise]


def section(text, heading):
    """List the statements under a heading, less their comments."""
    [block] = [x for x in text.split("\n\n") if x.startswith(heading)][:1]
    block = re.sub(r"`([^`]*)`", lambda found: _plain(found[1]), block)
    lines = (x.partition("  # ")[0] for x in block.splitlines() if not x.startswith("#"))
    return re.split(r"\n(?! )", "\n".join(lines))


def rebuild(specification, theory=None, unit="all", heading="# The model"):
    """Make one unit's model. A theory's lines may replace whole variables, or restrict them."""
    text, data = specification.text, arrays(specification.data, unit)
    lines = section(text, heading)
    for line in filter(None, section(text, f"# Theory {theory!r}") if theory else ()):
        heads = [i for i, x in enumerate(lines) if x.startswith(f"{line.split()[0]} ~ ")]
        if heads:
            lines[heads[0]] = line
        else:
            lines.insert(len(lines) if line.startswith("restrict") else 0, line)
    scope = data | {"inf": np.inf, "nan": np.nan, "_function": function, "_number": number}
    scope |= {
        "_array": array,
        "_indexable": lambda x: x if isinstance(x, list) else pt.as_tensor(x),
    }

    def run(source, mode="eval"):
        tree = ast.fix_missing_locations(_Arrays().visit(ast.parse(source, mode=mode)))
        return eval(compile(tree, "<specification>", mode), scope)

    with pm.Model() as model:
        for i, line in enumerate(lines):
            if found := re.fullmatch(r"(\w+) ~ (.*)", line):
                name, source = found.groups()
                if name in scope:
                    shape = sample([scope[name]])[0].shape[1:]
                    takes_shape = not source.startswith(("DistributionOf", "NoncentralT"))
                    rv = run(
                        f"{source[:-1]}, shape={tuple(map(int, shape))})" if takes_shape else source
                    )
                    model.register_rv(rv, f"seen {i}", observed=scope[name])
                else:
                    scope[name] = model.register_rv(run(source), name, default_transform=None)
            elif found := re.fullmatch(r"\[(.*)\] ~ (.*)", line):
                joint = model.register_rv(run(found[2]), "slopes")
                scope |= {name: joint[i] for i, name in enumerate(found[1].split(", "))}
            elif line.startswith("restrict "):
                pm.Potential(f"prior {i}", pt.where(pt.all(run(line[9:])), 0.0, -np.inf))
            elif found := re.fullmatch(r"log_(prior|likelihood) \+= (.*)", line):
                pm.Potential(f"{found[1]} {i}", pt.as_tensor(run(found[2])))
            else:
                run(line, "exec")
                name = line.partition(" = ")[0]
                scope |= {name: pt.as_tensor(array(scope[name]))} if name in scope else {}
    return model


def log_density(model, point):
    """Give a model's joint log density at some values, with no transform."""
    point = {_plain(name): x for name, x in point.items()}
    values = {
        rv: pt.constant(np.asarray(point[_plain(rv.name)], rv.dtype)) for rv in model.free_RVs
    }
    values |= {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    blanks = {rv: rv.type() for rv in values}
    terms = list(pm.logprob.conditional_logp(blanks, warn_rvs=False).values())
    terms += replace_rvs_by_values(model.potentials, rvs_to_values=blanks)
    givens = {blanks[rv]: x for rv, x in values.items()}
    total = pytensor.graph.clone_replace(sum(x.sum() for x in terms), givens, rebuild_strict=False)
    return sample([total])[0].item()

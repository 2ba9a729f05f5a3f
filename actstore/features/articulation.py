"""PanPhon's 24 articulatory features of each row's phone, as the labels +, - and 0."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from actstore.align.alignment import SILENCE
from actstore.errors import InputError, installed, some, unknown_name
from actstore.features.base import Context, Lookup, Source, Values, Variable, counted
from actstore.features.phonetics import require_phones
from actstore.store.group import Recipe

ALPHABETS = ("arpabet", "ipa", "xsampa")
_PAIRS = """
AA ɑ,AE æ,AH ʌ,AH0 ə,AO ɔ,AW aʊ,AX ə,AXR ɚ,AY aɪ,EH ɛ,ER ɝ,ER0 ɚ,EY eɪ,IH ɪ,IX ɨ,IY i,OW oʊ,OY ɔɪ,UH ʊ,
UW u,UX ʉ,B b,CH tʃ,D d,DH ð,DX ɾ,EL l̩,EM m̩,EN n̩,ENG ŋ̍,F f,G ɡ,HH h,HV ɦ,JH dʒ,K k,L l,M m,N n,NG ŋ,
NX ɾ̃,P p,Q ʔ,R ɹ,S s,SH ʃ,T t,TH θ,V v,W w,Y j,Z z,ZH ʒ
"""
_ARPABET = dict(map(str.split, _PAIRS.split(",")))
_ONLY_ARPABET = {"AH", "AO", "AY", "EH", "ER", "EY", "IH", "IY", "OW", "UH", "UW", "HH", "DH", "NG"}
# Spellings that PanPhon drops without a word, and marks of stress and tone.
_RESPELT = str.maketrans(
    {"g": "ɡ", "ɝ": "ɜ˞", "ɚ": "ə˞", ":": "ː", "ʧ": "tʃ", "ʤ": "dʒ", "ʦ": "ts", "ʣ": "dz"}
    | dict.fromkeys("ˈˌ.˥˦˧˨˩0123456789")
)
_TIE = "\u0361"


@dataclass(frozen=True)
class Articulation(Lookup):
    """A diphthong has the features of its first vowel, and an affricate those of its tied form."""

    alphabet: str = ""  # by default, told from the phones that the rows have
    _phones: Counter[str] = field(default_factory=Counter, repr=False)
    name = "articulation"
    label = "phone"

    def bind(self, context: Context) -> Source:
        require_phones(context, self.name)
        if self.alphabet and self.alphabet not in ALPHABETS:
            raise unknown_name("alphabet", self.alphabet, ALPHABETS)
        phones = Counter(
            {phone: count for phone, count in context.counts("phone").items() if phone not in ("", SILENCE)}
        )
        return replace(self, alphabet=self.alphabet or _alphabet_of(phones), _phones=phones)

    def recipe(self) -> Recipe:
        return {
            "source": f"PanPhon {installed('panphon', 'PanPhon', 'pip install panphon')}",
            "alphabet": self.alphabet,
        }

    def variables(self) -> dict[str, Variable]:
        return {name: Variable(labels=True) for name in _table().names}

    def gaps(self) -> str:
        unknown = {
            phone: count for phone, count in self._phones.items() if not phone_features(phone, self.alphabet)
        }
        return counted("phones that PanPhon does not know", unknown, self._phones.total())

    def look_up(self, labels: list[str]) -> Values:
        names = _table().names
        values = [phone_features(phone, self.alphabet) or ("",) * len(names) for phone in labels]
        return dict(zip(names, np.array(values, dtype=object).T, strict=True))


def _alphabet_of(phones: Counter[str]) -> str:
    bare = {phone.rstrip("012") for phone in phones}
    if bare & {*_ONLY_ARPABET, "AA", "AE"} or len({phone.upper() for phone in bare} & _ONLY_ARPABET) > 3:
        return "arpabet"
    if all(map(str.isascii, phones)) and (odd := [phone for phone in phones if re.search("[^a-z:]", phone)]):
        raise InputError(
            f"Phones such as {some(odd)} could be ARPAbet or X-SAMPA. Say which, as in "
            "articulation:alphabet=xsampa."
        )
    return "ipa"


@cache
def phone_features(phone: str, alphabet: str) -> tuple[str, ...]:
    """Empty for silence, and for a phone of which PanPhon does not know every symbol."""
    if phone in ("", SILENCE):
        return ()
    if alphabet == "arpabet":
        phone = _ARPABET.get(phone.upper()) or _ARPABET.get(phone.upper().rstrip("012"), "")
    elif alphabet == "xsampa":
        phone = _from_xsampa(phone)
    table, spelt = _table(), unicodedata.normalize("NFD", phone).translate(_RESPELT)
    parts = table.ipa_segs(spelt)
    if not parts or "".join(parts) != spelt:
        return ()
    first, *rest = map(table.fts, parts)
    if rest and not (first["syl"] == 1 and all(part["cons"] == -1 for part in rest)):
        tied = parts[0] + _TIE + "".join(parts[1:])
        if not table.seg_known(tied):
            return ()
        first = table.fts(tied)
    return tuple("0+-"[first[name]] for name in table.names)


def _from_xsampa(phone: str) -> str:
    from panphon.xsampa import XSampa

    converter = _once(XSampa)
    symbols = converter.xs_regex.findall(phone)
    return "".join(converter.xs2ipa[symbol] for symbol in symbols) if "".join(symbols) == phone else ""


def _table() -> Any:
    from panphon import FeatureTable

    return _once(FeatureTable)


@cache
def _once(make: Any) -> Any:
    return make()

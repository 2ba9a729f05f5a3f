"""A guess at how an English word outside the dictionary sounds, good enough to place it in time."""

import unicodedata
from collections.abc import Callable

_SPELLINGS = """
a AE,b B,c K,d D,e EH,f F,g G,h HH,i IH,j JH,k K,l L,m M,n N,o AA,p P,q K,r R,s S,t T,u AH,v V,w W,x K S,y IY,
z Z,ai EY,ay EY,au AO,aw AO,ea IY,ee IY,ei EY,ey IY,eu UW,ew UW,ie IY,oa OW,oi OY,oy OY,oo UW,ou AW,ow OW,
ar AA R,er ER,ir ER,or AO R,ur ER,ch CH,ck K,gh G,ng NG,ph F,qu K W,sh SH,th TH,wh W,ce S EH,ci S IH,cy S IY,
dge JH,igh AY,tch CH,sch S K,ing IH NG,tion SH AH N,sion ZH AH N,ture CH ER,
bb B,cc K,dd D,ff F,gg G,ll L,mm M,nn N,pp P,rr R,ss S,tt T,zz Z,
e$,a$ AH,i$ IY,o$ OW,ce$ S,ge$ JH,le$ AH L,ed$ D,es$ Z,ous$ AH S,ness$ N AH S,less$ L AH S,eth$ AH TH,
0 Z IH R OW,1 W AH N,2 T UW,3 TH R IY,4 F AO R,5 F AY V,6 S IH K S,7 S EH V AH N,8 EY T,9 N AY N
"""
# Letters to phones; "$" is the end of the word.
_RULES = {letters: phones for letters, *phones in map(str.split, ["$", *_SPELLINGS.split(",")])}
_SHORTEST_PIECE = 4  # shorter dictionary entries are mostly abbreviations
_LONGEST_PIECE = 24


def guess_phones(word: str, lookup: Callable[[str], str | None]) -> list[str]:
    """Spell the word with as few dictionary words and letter rules as possible."""
    if word.endswith("'s") and (stem := guess_phones(word[:-2], lookup)):
        return stem + _possessive(stem[-1])
    letters = "".join(char for char in unicodedata.normalize("NFKD", word) if char in _RULES and char != "$")
    if letters and (known := lookup(letters)):
        return known.split()
    letters += "$"
    best: list[tuple[int, list[str]]] = [(0, [])]  # pieces used and phones, for each prefix
    for end in range(1, len(letters) + 1):
        options = []
        for start in range(max(0, end - _LONGEST_PIECE), end):
            piece = letters[start:end]
            known = lookup(piece) if len(piece) >= _SHORTEST_PIECE else None
            phones = _RULES.get(piece, known.split() if known else None)
            if phones is not None:
                options.append((best[start][0] + 1, best[start][1] + phones))
        best.append(min(options, key=lambda option: option[0]))
    return best[-1][1]


def _possessive(last: str) -> list[str]:
    if last in {"S", "Z", "SH", "ZH", "CH", "JH"}:
        return ["IH", "Z"]
    return ["S"] if last in {"P", "T", "K", "F", "TH"} else ["Z"]

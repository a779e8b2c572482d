"""The names that columns usually have."""

import re
from functools import lru_cache
from typing import Final

# For each role, tiers of names in falling precedence, in lower case and without punctuation.
USUAL_NAMES: Final = {
    "user": (
        "user",
        "userpseudoid",  # Google Analytics fills it in every row, and user_id only after a login
        "userid useridx",
        "reviewerid customerid memberid clientid raterid uid",
        "customeruserid customeruser visitorid buyerid shopperid householdid",
        "users customer reviewer member rater username",
        "visitor buyer shopper email customeremail billingemail",
        "sessionid",
        "customeruniqueid buyeruserid buyerusername personid idcustomer",
        "buyeremail revieweremail useremail contactemail emailaddress customeruseremail",
        "anonymousid domainuserid distinctid fullvisitorid cookieid",
    ),
    "item": (
        "item",
        "itemid itemidx itemsitemid",
        "movieid bookid productid businessid animeid gameid songid trackid recipeid isbn iid",
        "parentasin",  # Amazon's product, of which an asin is one size or colour
        "asin stockcode articleid artistid videoid",
        "sku lineitemsku productsku itemsku variantsku productcode itemcode",
        "items movie book product song track game",
        "lineitemname productname itemname",
        "variantid listingid itemnumber itemno productnumber productno idproduct",
        "productref productreference articleno articlenumber partno partnumber material materialno",
        "producthandle",
    ),
    "rating": (
        "rating",
        "overall stars starrating bookrating movierating userrating reviewscore ratings",
        "score myrating yourrating",
    ),
    "timestamp": (
        "timestamp",
        "unixreviewtime unixtimestamp unixtime eventtimestamp transactiontimestamp",
        "datetime ratedat createdat reviewdate ratingdate",
        "eventtime",
        "date",
        "time ts",
        "invoicedate orderdate purchasedate transactiondate eventdate orderedat purchasedat tdat",
        "datecreated ordertime",
    ),
    "domain": ("domain", "domainid domainname"),
    "review": ("review", "reviewtext reviewbody", "text", "comment"),
    "event": (
        "event",
        "eventtype eventname",
        "behaviortype behaviourtype interactiontype actiontype",
        "behavior behaviour interaction action kind",
    ),
    "quantity": ("quantity", "qty lineitemquantity productqty itemquantity itemsquantity"),
    # The later names are likelier to count a user's orders, or to be a key of the rows.
    "order": (
        "orderid",
        "invoiceno invoiceid invoicenumber invoicenum invoice basketid receiptid receiptno",
        "orderno ordernumber ordernum orderref orderreference ordername receiptnumber",
        "transactionid ecommercetransactionid transactionno transactionnumber purchaseid cartid",
        "order basket receipt transaction billno idorder",
    ),
    "status": (
        "orderstatus financialstatus paymentstatus fulfillmentstatus transactionstatus poststatus",
        "status state orderstate paymentstate displayfinancialstatus salestatus invoicestatus",
        "cancelledat canceledat cancelled canceled iscancelled iscanceled cancellationdate",
        "refunded isrefunded voided isvoided voidedat",
        "itemstatus itemsstatus linestatus lineitemstatus lineitemsstatus orderitemstatus",
    ),
    "fallback_user": (),  # it has one of the user's names
}
_ROLE_AND_TIER: Final = {
    name: (role, tier)
    for role, tiers in USUAL_NAMES.items()
    for tier, names in enumerate(tiers)
    for name in names.split()
}
# In a table of users or of items, such a column is a feature if anything else can be the ID.
LAST_RESORTS: Final = {
    "user": " ".join(USUAL_NAMES["user"][6:]).split(),
    "item": " ".join(USUAL_NAMES["item"][7:]).split(),
}
_LOWEST_TIER: Final = 20


@lru_cache(maxsize=1024)
def role_of(name: str) -> tuple[str, int]:
    """The role that a name proposes, if any, and its tier. ``lines.sku`` comes after ``sku``."""
    *parents, field = name.split(".")
    whole = _ROLE_AND_TIER.get(plain(name), ("", 0))
    for end in (f"{parents[-1].removesuffix('s')}{field}", field) if parents else ():
        role, tier = _ROLE_AND_TIER.get(plain(end), ("", 0))
        if not whole[0] and role in ("user", "item", "quantity", "order"):
            return role, _LOWEST_TIER + tier
    return whole


def plain(name: str) -> str:
    """Without case, punctuation, a unit in brackets, or a type as in ``user_id:token``."""
    name = name[:200].strip().casefold()
    return re.sub(r"(?<=\w)\s*[(\[\uff08](?!s\)).*|:(token|float)$|[\W_]", "", name)

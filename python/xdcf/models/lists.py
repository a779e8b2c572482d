from xdcf.models.ranking.query import LENGTHS as LENGTHS
from xdcf.models.ranking.query import ORDERS as ORDERS
from xdcf.models.ranking.query import Order as Order
from xdcf.models.ranking.selection import Request as Request

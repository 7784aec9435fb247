from ._advice.advisor import Advisor as Advisor
from ._fit import fit as fit
from ._reading.tables import read_table as read_table
from ._smooth import smooth as smooth
from ._target import target as target

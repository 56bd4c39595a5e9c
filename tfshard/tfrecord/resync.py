"""Finds where records start in a plain file, past damage or from an arbitrary byte.

A payload may itself hold TFRecord bytes, so a sound header proves little. What tells a record
of the file from one inside a payload is how the chain of records that follows it ends.
"""

from tfshard.codec import MAX_RECORD_BYTES, crc32c, find_header, scan
from tfshard.codec.block import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES
from tfshard.storage import File
from tfshard.tfrecord.sniff import starts_with_header

_FIRST_READ = 4 << 10
_LARGEST_READ = 4 << 20
_LONG_CHAIN = 256 << 20  # taken to be the file's own without following it further
_MASK_DELTA = 0xA282EAD8
_POLYNOMIAL = 0x82F63B78
_ONES = 0xFFFFFFFF


def next_header(file: File, start: int, stop: int) -> int:
    """Returns the offset of the first sound header that starts in this range, or else `stop`."""
    size = _FIRST_READ
    while start < stop:
        size = min(size, stop - start)
        found = find_header(file.read(start, start + size + HEADER_BYTES - 1), 0)
        if found >= 0:
            return start + found
        start, size = start + size, min(size * 4, _LARGEST_READ)
    return stop


def next_record(file: File, damaged: int, previous: int | None) -> int:
    """Returns where the file's records go on after the damaged one, or else the file's size.

    `previous` is where the last intact record starts.
    """
    end = _declared_end(file, damaged)
    if end is None:
        return _proven_end(file, damaged) or _search(file, damaged, previous)
    if end > file.size:
        return file.size
    # If bytes were lost, the next record starts early. Unlike records within the payload, its
    # chain then runs on through the place where the payload's checksum should have been.
    position = damaged + HEADER_BYTES
    while (position := next_header(file, position, end)) < end:
        reach = _chain_end(file, position, end)
        if reach > end - FOOTER_BYTES and reach > position:
            return position
        position = max(reach, position + 1)
    if end == file.size or _declared_end(file, end) or _proven_end(file, end):
        return end
    return _search(file, end, previous)


def _search(file: File, damaged: int, previous: int | None) -> int:
    """Returns the offset of the file's next own record, after one whose length is unknown."""
    payload, position = _PayloadChecksum(file, damaged + HEADER_BYTES), damaged + 1
    # Where a neighbour's payload holds records, the damaged one's did too.
    nesting = previous is not None and _holds_records(file, previous)
    doubtful = None  # the first chain that ends in bytes that are no record at all
    while (position := next_header(file, position, file.size)) < file.size:
        if payload.ends_record_at(position):
            return position
        reach = _chain_end(file, position, position + _LONG_CHAIN)
        if reach == position:
            position += 1
            continue
        if (
            reach >= min(file.size, position + _LONG_CHAIN)
            or _declared_end(file, reach)
            or _proven_end(file, reach)
        ):
            return position if doubtful is None or _holds_records(file, position) else doubtful
        # What follows a payload's last record can be as short as the payload's checksum.
        # What is left of a destroyed record cannot, unless the file was cut there.
        gap = next_header(file, reach, min(file.size, reach + FRAME_BYTES)) - reach
        cut = reach + gap == file.size and gap != FOOTER_BYTES
        if doubtful is None and (gap >= FRAME_BYTES or cut):
            if _holds_records(file, position):
                return position
            doubtful = None if nesting else position
        if doubtful is not None and reach - doubtful > _LONG_CHAIN:
            return doubtful
        position = reach
    return file.size if doubtful is None or payload.ends_record_at(file.size) else doubtful


def _declared_end(file: File, start: int) -> int | None:
    """Returns where a record ends according to its header, or None if that is damaged."""
    header = file.read(start, start + HEADER_BYTES)
    if not starts_with_header(header):
        return None
    return start + FRAME_BYTES + int.from_bytes(header[:8], "little")


def _proven_end(file: File, start: int) -> int | None:
    """Returns the end of a record with half a sound header. Either half gives a length to try."""
    header = file.read(start, start + HEADER_BYTES)
    stated, crc = int.from_bytes(header[:8], "little"), int.from_bytes(header[8:], "little")
    for length in (stated, _length_with_crc(_unmasked(crc))):
        end = start + FRAME_BYTES + length
        # Twelve zeros state an empty record, but are far more often a hole in the file.
        if end > file.size or length > MAX_RECORD_BYTES or not any(header):
            continue
        plausible = end + HEADER_BYTES > file.size or length < _LARGEST_READ
        if (plausible or _declared_end(file, end)) and _PayloadChecksum(
            file, start + HEADER_BYTES
        ).ends_record_at(end):
            return end
    return None


def _holds_records(file: File, start: int) -> bool:
    """Whether the payload of the record at `start` has a record's header in it."""
    end = (_declared_end(file, start) or start) - FOOTER_BYTES
    return next_header(file, start + HEADER_BYTES, end) < end


def _chain_end(file: File, position: int, limit: int) -> int:
    """Returns the end of the intact records that follow each other, stopping after `limit`."""
    size = _FIRST_READ
    while position < limit:
        found = scan(file.read(position, position + size))
        position += found.block.nbytes
        if found.fault or position + (found.needed or HEADER_BYTES) > file.size:
            break
        size = max(found.needed, min(size * 4, _LARGEST_READ))
    return position


class _PayloadChecksum:
    """The running CRC of a payload whose end is being looked for."""

    def __init__(self, file: File, start: int) -> None:
        self.file, self.start, self.position, self.crc = file, start, start, 0

    def ends_record_at(self, end: int) -> bool:
        stop = end - FOOTER_BYTES
        if stop < self.position or stop - self.start > MAX_RECORD_BYTES:
            return False
        while self.position < stop:
            until = min(stop, self.position + _LARGEST_READ)
            self.crc, self.position = crc32c(self.file.read(self.position, until), self.crc), until
        return self.crc == _unmasked(int.from_bytes(self.file.read(stop, end), "little"))


def _unmasked(masked: int) -> int:
    rotated = (masked - _MASK_DELTA) & _ONES
    return (rotated >> 17 | rotated << 15) & _ONES


def _length_with_crc(crc: int) -> int:
    """Returns the one length below 4 GiB that has this CRC32C, by running the CRC backwards."""
    state = crc ^ _ONES
    for _ in range(64):
        state = (state ^ _POLYNOMIAL) << 1 | 1 if state >> 31 else state << 1
    return state ^ _ONES

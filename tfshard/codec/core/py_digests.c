/* Bindings for digest_set.h. */
#include "py_views.h"

#include "digest_set.h"

static bool require_bits(int bits) {
    return require(bits >= 0 && bits <= MOST_BUCKET_BITS, "at most 32 bits for a bucket");
}

static PyObject *spread_digests(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *entries_object, *out_object, *ends_object;
    int bits;
    if (!PyArg_ParseTuple(args, "OiOO", &entries_object, &bits, &out_object, &ends_object))
        return NULL;
    Views views = {0};
    size_t size, room, buckets;
    const DigestEntry *entries = views_read(&views, entries_object, 1, &size);
    DigestEntry *out = views_write(&views, out_object, 1, &room);
    int64_t *ends = views_write(&views, ends_object, sizeof *ends, &buckets);
    if (!ends || !require_bits(bits) || !require(room == size, "room for every entry") ||
        !require(buckets == (uint64_t)1 << bits, "an end for each bucket"))
        return views_release(&views, NULL);
    Py_BEGIN_ALLOW_THREADS
    digests_spread(entries, size / sizeof *entries, bits, out, ends);
    Py_END_ALLOW_THREADS
    return views_release(&views, Py_NewRef(Py_None));
}

static PyObject *add_digests(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *slots_object, *entries_object, *verdicts_object;
    unsigned long long bucket;
    DigestSet set;
    if (!PyArg_ParseTuple(args, "OiKOO", &slots_object, &set.bits, &bucket, &entries_object,
                          &verdicts_object))
        return NULL;
    Views views = {0};
    size_t room, size, count;
    set.slots = views_write(&views, slots_object, 1, &room);
    set.capacity = room / sizeof *set.slots, set.bucket = bucket;
    const DigestEntry *entries = views_read(&views, entries_object, 1, &size);
    uint8_t *verdicts = views_write(&views, verdicts_object, 1, &count);
    if (!verdicts || !require_bits(set.bits) ||
        !require(set.capacity <= UINT32_MAX, "fewer slots") ||
        !require(count == size / sizeof *entries, "a verdict for each entry"))
        return views_release(&views, NULL);
    bool fits;
    Py_BEGIN_ALLOW_THREADS
    fits = digests_add(set, entries, count, verdicts);
    Py_END_ALLOW_THREADS
    return views_release(&views, require(fits, "a free slot") ? Py_NewRef(Py_None) : NULL);
}

PyMethodDef digests_methods[] = {
    {"spread_digests", spread_digests, METH_VARARGS, NULL},
    {"add_digests", add_digests, METH_VARARGS, NULL},
    {0},
};

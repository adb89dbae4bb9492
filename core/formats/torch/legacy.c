/* The format from before PyTorch 1.6: five pickles, and then each storage after its count of
 * values. The pickles are a magic number, a version, facts of the machine, the object, and the keys
 * of the storages in their order. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/formats/pickle/tokens.h"
#include "core/formats/torch/checkpoint.h"

enum { OBJECT = 3, KEYS, PICKLE_COUNT };

bool fx_torch_is_legacy(fx_span head)
{
    static const char binary[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    enum { FURTHEST = 11 }; /* After the protocol and a frame. */
    return fx_span_starts_with(head, "L119547037146038801333356L") ||
           (fx_span_starts_with(head, "\x80") &&
            memmem(head.data, FX_MIN(head.size, FURTHEST + strlen(binary)), binary,
                   strlen(binary)));
}

static fx_status read_more(fx_torch_file *c)
{
    enum { FIRST_READ = 1 << 16 };
    uint64_t have = c->code.size, limit = FX_MIN(c->model->size, (uint64_t)FX_MAX_HEADER);
    if (have == c->model->size)
        return fx_reject(c->err, "its pickle is cut short");
    if (have == limit)
        return fx_fail_with_hint(c->err, FX_ERR_DATA, "save only its state dict in Python",
                                 "its pickle is larger than the limit of %d bytes", FX_MAX_HEADER);
    return fx_input_append(&c->model->input, have, FX_MIN(have + FIRST_READ, limit - have),
                           &c->code, c->err);
}

/* Nothing says how long the pickles are, so this reads more until all have ended. `starts` has one
 * place more, for the end of the last. */
static fx_status load_pickles(fx_torch_file *c, size_t *starts)
{
    FX_TRY(read_more(c));
    for (size_t done = 0; done < PICKLE_COUNT;) {
        fx_span rest = {c->code.data + starts[done], c->code.size - starts[done]};
        size_t size;
        FX_TRY(fx_pickle_measure(rest, &size, c->err));
        starts[done + 1] = starts[done] + size;
        if (size)
            done++;
        else
            FX_TRY(read_more(c));
    }
    return FX_OK;
}

static int by_key(const void *left, const void *right)
{
    return strcmp(((const fx_storage *)left)->key, ((const fx_storage *)right)->key);
}

fx_storage *fx_torch_legacy_storage(const fx_torch_file *c, const char *key)
{
    return bsearch(&(fx_storage){.key = key}, c->storages, c->storage_count, sizeof(fx_storage),
                   by_key);
}

/* Zero for an unknown class. Quantized storages are not read, but they must be stepped over. */
static uint64_t width_of(const char *storage_class)
{
    fx_dtype dtype;
    if (fx_torch_dtype(storage_class, &dtype))
        return fx_dtype_size(dtype);
    if (fx_streq(storage_class, "torch.QInt32Storage"))
        return sizeof(int32_t);
    bool is_bytes =
        fx_starts_with(storage_class, "torch.Q") || fx_ends_with(storage_class, ".UntypedStorage");
    return is_bytes ? 1 : 0;
}

/* Only the references in the object tell how wide a storage's values are. */
static void find_widths(fx_torch_file *c)
{
    for (size_t i = 0; i < c->pickle.references.count; i++) {
        const fx_py *reference = c->pickle.references.items[i]->argument;
        const char *type = fx_py_item(reference, 1)->text;
        fx_storage *storage = fx_torch_legacy_storage(c, fx_py_item(reference, 2)->text);
        if (storage)
            storage->width = width_of(type);
    }
}

static fx_status find_places(fx_torch_file *c, const fx_py *keys, uint64_t at)
{
    fx_model *model = c->model;
    for (size_t i = 0; i < keys->count; i++) {
        fx_storage *storage = fx_torch_legacy_storage(c, keys->items[i]->text);
        uint64_t count;
        if (!storage || !storage->width || storage->entry.name)
            return fx_reject(c->err, "its storage '%.200s' is repeated, or of no known type",
                             keys->items[i]->text);
        FX_TRY(fx_input_read(&model->input, at, &count, sizeof count, c->err));
        at += sizeof count;
        if (count > (model->size - at) / storage->width)
            return fx_reject(c->err,
                             "the file is cut short: it ends at byte %" PRIu64
                             ", within the storage '%.200s'",
                             model->size, storage->key);
        storage->entry =
            fx_zip_loose(model, "a storage", &model->input, at, count * storage->width);
        storage->entry.index = i;
        at += storage->entry.size;
    }
    return FX_OK;
}

fx_status fx_torch_open_legacy(fx_torch_file *c)
{
    size_t starts[PICKLE_COUNT + 1] = {0};
    fx_pickle keys;
    FX_TRY(load_pickles(c, starts));
    for (size_t i = OBJECT; i <= KEYS; i++)
        FX_TRY(fx_pickle_read(i == OBJECT ? &c->pickle : &keys,
                              (fx_span){c->code.data + starts[i], starts[i + 1] - starts[i]},
                              &c->arena, c->err));
    c->storage_count = keys.root->count;
    c->storages = FX_NEW(&c->arena, fx_storage, c->storage_count);
    if (!c->storages)
        return fx_out_of_memory(c->err);
    for (size_t i = 0; i < c->storage_count; i++)
        c->storages[i].key = keys.root->items[i]->text;
    qsort(c->storages, c->storage_count, sizeof(fx_storage), by_key);
    find_widths(c);
    return find_places(c, keys.root, starts[PICKLE_COUNT]);
}

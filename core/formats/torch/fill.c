/* Copies a checkpoint with new values in the storages of its state dict. The pickle is not touched,
 * so whatever loaded the template loads the copy. */
#include <stdlib.h>
#include <xxhash.h>

#include "core/formats/torch/torch.h"
#include "core/model/view.h"
#include "core/model/walk.h"

typedef struct {
    const fx_model *template;
    const fx_tensor **places; /* The template's tensors, in the order of their storages. */
    fx_zip_writer zip;        /* Its output alone is used for the format from before 1.6. */
    bool is_zip;
    uint64_t copied;   /* The members, or else the bytes, of the template that are dealt with. */
    size_t first, end; /* The places in the present storage. */
    /* A storage streams through if each of its tensors is all of it. Any other is put together in
     * memory, where `taken` marks the bytes that have a new value. */
    bool streams;
    fx_buf bytes, taken;
    uint64_t hash, first_hash;
} filler;

static const fx_zip_array *array_of(const fx_tensor *tensor)
{
    return tensor->detail;
}

static uint64_t storage_of(const fx_tensor *tensor)
{
    return array_of(tensor)->entry.index;
}

static int by_storage(const void *left, const void *right)
{
    const fx_tensor *a = *(const fx_tensor *const *)left, *b = *(const fx_tensor *const *)right;
    uint64_t x = storage_of(a), y = storage_of(b);
    return x != y ? (x > y) - (x < y) : (a > b) - (a < b);
}

/* With .format_version, PyTorch would assume the offsets of its own writer. */
static bool is_outdated(const char *member)
{
    return fx_ends_with(member, "/.format_version") || fx_ends_with(member, "/" FX_TORCH_ROUND);
}

static bool is_moment(const fx_model *template, uint64_t start)
{
    for (size_t i = 0; i < template->moment_count; i++)
        if (template->moments[i].offset == start)
            return true;
    return false;
}

static fx_status add_zeros(fx_zip_writer *zip, const fx_zip_entry *entry, fx_error *err)
{
    static const uint8_t zeros[16 << 10];
    FX_TRY(fx_zip_begin(zip, entry->name, "", entry->size, err));
    for (uint64_t done = 0; done < entry->size; done += sizeof zeros)
        FX_TRY(fx_zip_write(zip, (fx_span){zeros, FX_MIN(entry->size - done, sizeof zeros)}, err));
    return fx_zip_end(zip, err);
}

/* Copies what comes before a storage; with NULL, all that is left. */
static fx_status copy_up_to(filler *f, const fx_zip_entry *storage, fx_error *err)
{
    if (!f->is_zip) {
        uint64_t from = f->copied, to = storage ? storage->start : f->template->size;
        f->copied = storage ? to + storage->size : to;
        FX_TRY(fx_copy_bytes(&f->template->input, from, to - from, f->zip.out, err));
        return fx_erase_moments(f->template, (fx_extent){from, to - from}, f->zip.out, err);
    }
    for (; f->copied < (storage ? storage->index : fx_zip_count(f->template)); f->copied++) {
        fx_zip_entry entry;
        FX_TRY(fx_zip_entry_at(f->template, f->copied, &entry, err));
        if (is_moment(f->template, entry.index))
            FX_TRY(add_zeros(&f->zip, &entry, err));
        else if (!is_outdated(entry.name))
            FX_TRY(fx_zip_copy(&f->zip, f->template, &entry, err));
    }
    f->copied++;
    return storage ? fx_zip_begin(&f->zip, storage->name, "", storage->size, err) : FX_OK;
}

bool fx_torch_is_zip(const fx_model *checkpoint)
{
    return checkpoint->count && !array_of(&checkpoint->tensors[0])->entry.source;
}

static fx_status emit(filler *f, fx_span bytes, fx_error *err)
{
    return f->is_zip ? fx_zip_write(&f->zip, bytes, err)
                     : fx_outfile_write(f->zip.out, bytes.data, bytes.size, err);
}

static fx_status begin_storage(filler *f, fx_error *err)
{
    const fx_zip_entry *storage = &array_of(f->places[f->end])->entry;
    f->streams = true;
    for (f->first = f->end;
         f->end < f->template->count && storage_of(f->places[f->end]) == storage->index; f->end++)
        f->streams &= !array_of(f->places[f->end])->strides &&
                      fx_tensor_size(f->places[f->end]) == storage->size;
    FX_TRY(copy_up_to(f, storage, err));
    if (f->streams)
        return FX_OK;
    f->bytes.size = f->taken.size = 0;
    fx_buf_fill(&f->taken, false, storage->size);
    FX_TRY(fx_buf_check(&f->taken, err));
    return fx_zip_load(f->template, storage, &f->bytes, err);
}

static fx_status refuse_untied(const filler *f, const fx_tensor *place, fx_error *err)
{
    return fx_fail_with_hint(err, FX_ERR_DATA, "use a template in which they are apart",
                             "in '%s', tensor '%s' shares its memory with '%s', and their new "
                             "values differ",
                             f->template->path, place->name, f->places[f->first]->name);
}

/* In values, from the tensor's start. */
static uint64_t distance_of(const fx_tensor *place, uint64_t index)
{
    const uint64_t *strides = array_of(place)->strides;
    uint64_t distance = strides ? 0 : index;
    for (size_t axis = place->rank; strides && axis--; index /= place->shape[axis])
        distance += index % place->shape[axis] * strides[axis];
    return distance;
}

static fx_status scatter(filler *f, const fx_tensor *place, const fx_chunk *chunk, fx_error *err)
{
    size_t width = fx_dtype_size(place->dtype);
    for (size_t i = 0; i < chunk->count; i++) {
        uint64_t at = array_of(place)->offset +
                      distance_of(place, chunk->index * FX_CHUNK_VALUES + i) * width;
        const uint8_t *value = chunk->values.data + i * width;
        if (f->taken.data[at] && memcmp(f->bytes.data + at, value, width) != 0)
            return refuse_untied(f, place, err);
        memcpy(f->bytes.data + at, value, width);
        f->taken.data[at] = true;
    }
    return FX_OK;
}

static fx_status stream(filler *f, const fx_tensor *place, const fx_chunk *chunk, fx_error *err)
{
    bool is_first = chunk->position == f->first;
    if (f->end - f->first > 1)
        f->hash = XXH3_64bits_withSeed(chunk->values.data, chunk->values.size,
                                       chunk->index ? f->hash : 0);
    f->first_hash = is_first ? f->hash : f->first_hash;
    if (chunk->last && f->hash != f->first_hash)
        return refuse_untied(f, place, err);
    return is_first ? emit(f, chunk->values, err) : FX_OK;
}

static fx_status place_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    filler *f = user;
    if (chunk->position == f->end)
        FX_TRY(begin_storage(f, err));
    FX_TRY((f->streams ? stream : scatter)(f, f->places[chunk->position], chunk, err));
    if (!chunk->last || chunk->position + 1 < f->end)
        return FX_OK;
    if (!f->streams)
        FX_TRY(emit(f, fx_buf_span(&f->bytes), err));
    return f->is_zip ? fx_zip_end(&f->zip, err) : FX_OK;
}

static fx_status finish_zip(filler *f, fx_model *model, fx_error *err)
{
    const char *member = array_of(f->places[0])->entry.name;
    const char *folder = fx_arena_copy(&model->arena, member, strcspn(member, "/"));
    return folder ? fx_torch_finish(&f->zip, folder, model, err) : fx_out_of_memory(err);
}

static fx_status fill(filler *f, const fx_model *model, fx_model *ordered, const fx_context *ctx,
                      fx_error *err)
{
    const fx_model *template = f->template;
    f->places = FX_NEW(&ordered->arena, const fx_tensor *, template->count);
    if (!f->places)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < template->count; i++) {
        const fx_zip_array *array = array_of(f->places[i] = &template->tensors[i]);
        if (array->big_endian || (array->entry.source && array->entry.source != &template->input))
            return fx_fail_with_hint(
                err, FX_ERR_DATA, "save the template again in Python, with PyTorch's tensors",
                "'%s' of the template '%s' cannot be replaced: it is %s", f->places[i]->name,
                template->path,
                array->big_endian ? "big-endian" : "a NumPy array within the pickle");
    }
    qsort(f->places, template->count, sizeof(const fx_tensor *), by_storage);
    ordered->count = 0;
    for (size_t i = 0; i < template->count; i++)
        fx_view_append(ordered, &model->tensors[f->places[i] - template->tensors]);

    f->is_zip = fx_torch_is_zip(template);
    FX_TRY(fx_walk(ordered, &(fx_visitor){.finish = place_chunk, .user = f}, ctx, err));
    FX_TRY(copy_up_to(f, NULL, err));
    return f->is_zip ? finish_zip(f, ordered, err) : FX_OK;
}

fx_status fx_torch_fill(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                        fx_error *err)
{
    filler f = {.template = options->template, .zip = {.out = out}};
    fx_model *ordered = NULL;
    fx_status st = fx_view_new(&ordered, model, err);
    if (st == FX_OK)
        st = fill(&f, model, ordered, options->ctx, err);
    fx_model_free(ordered);
    fx_zip_writer_release(&f.zip);
    fx_buf_release(&f.bytes);
    fx_buf_release(&f.taken);
    return st;
}

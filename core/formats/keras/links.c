/* Lists the links of a .weights.h5 in the order in which Keras made them, which is that of the
 * model's layers. HDF5 gives only the alphabetical order, but it appends each new name to a heap
 * in the group, and that is read here. */
#include "core/formats/keras/file.h"

#ifdef FX_HDF5_LIBRARY
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/formats/keras/config.h"
#include "core/formats/keras/tree.h"

/* Room for the names of 30,000 layers in one list. The order of more counts as unknown. */
enum { MAX_HEAP = 1 << 20 };

typedef struct {
    fx_keras_link link;
    const char *place; /* For each part of the path, where its name lies in its group's heap. */
} placed_link;

typedef struct {
    fx_model *model;
    placed_link *links;
    size_t count;
    bool has_vars;
    struct {
        fx_buf heap;
        const char *place;
    } trail[FX_MAX_NESTING + 1]; /* The groups that lead to the current link. */
    fx_status status;
    fx_error *err;
} survey;

/* Zero if it lies outside the file. */
static uint64_t number_at(const fx_input *input, uint64_t offset, size_t size)
{
    uint8_t bytes[8];
    fx_error ignored;
    return fx_input_read(input, offset, bytes, size, &ignored) == FX_OK ? fx_load(bytes, size) : 0;
}

/* Leaves `heap` empty unless the group is as h5py writes one: a header of version 1 that starts
 * with a symbol table. */
static void read_heap(const fx_input *input, uint64_t header, fx_buf *heap)
{
    enum { MESSAGE_AT = 16, SYMBOL_TABLE = 0x11, HEAP_AT = 32, SIZE_AT = 8, DATA_AT = 24 };
    static const uint64_t signature = 0x50414548; /* "HEAP" */
    heap->size = 0;
    if (number_at(input, header, 1) != 1 ||
        number_at(input, header + MESSAGE_AT, 2) != SYMBOL_TABLE)
        return;
    uint64_t at = number_at(input, header + HEAP_AT, 8), size = number_at(input, at + SIZE_AT, 8);
    fx_error ignored;
    if (number_at(input, at, 4) != signature || size > MAX_HEAP ||
        fx_input_append(input, number_at(input, at + DATA_AT, 8), size, heap, &ignored) != FX_OK)
        heap->size = 0;
}

/* Zero if it is not there: the first entry is always the empty name. */
static size_t place_in_heap(const fx_buf *heap, const char *name)
{
    enum { ALIGNMENT = 8 };
    size_t size = strlen(name) + 1;
    for (size_t at = ALIGNMENT; at + size <= heap->size; at += ALIGNMENT)
        if (!heap->data[at - 1] && memcmp(heap->data + at, name, size) == 0)
            return at;
    return 0;
}

static fx_status add_link(survey *s, const char *path, const H5L_info_t *info)
{
    fx_arena *arena = &s->model->arena;
    const char *key = path;
    size_t depth = 0;
    for (; strchr(key, '/'); key = strchr(key, '/') + 1)
        depth++;
    if (depth >= FX_MAX_NESTING || s->count == FX_MAX_TENSORS || strlen(path) > FX_MAX_NAME)
        return fx_reject(s->err, "its groups are past the limits of depth, number or name");
    if (info->type != H5L_TYPE_HARD)
        return fx_reject(s->err, "'%.200s' is a link to elsewhere, which Keras never writes", path);

    size_t at = place_in_heap(&s->trail[depth].heap, key);
    placed_link new = {.link = {.path = fx_arena_strdup(arena, path), .is_placed = at != 0},
                       .place = fx_arena_printf(arena, "%s%08zx", s->trail[depth].place,
                                                at ? at : MAX_HEAP + s->count)};
    placed_link *links = fx_arena_grow(arena, s->links, s->count, sizeof new);
    if (!new.link.path || !new.place || !links)
        return fx_out_of_memory(s->err);
    s->links = links;

    new.link.is_dataset = fx_keras_is_dataset(s->model, path);
    if (!new.link.is_dataset) {
        /* Its address, which later releases of HDF5 wrap in a token. */
        read_heap(&s->model->input, fx_load(&info->u, 8), &s->trail[depth + 1].heap);
        s->trail[depth + 1].place = new.place;
    }
    if (!new.link.is_dataset && fx_streq(key, "vars")) {
        s->has_vars = true;
        /* Early releases of Keras 3 wrote no name. */
        FX_TRY(fx_keras_find_text(s->model, path, "name", &new.link.name, s->err));
    }
    links[s->count++] = new;
    return FX_OK;
}

static herr_t visit(hid_t group, const char *path, const H5L_info_t *info, void *user)
{
    (void)group;
    survey *s = user;
    s->status = add_link(s, path, info);
    return s->status != FX_OK;
}

static int by_place(const void *left, const void *right)
{
    return strcmp(((const placed_link *)left)->place, ((const placed_link *)right)->place);
}

static fx_status list_links(survey *s, fx_keras_links *links)
{
    enum { ROOT_HEADER_AT = 64 }; /* In a superblock of version 0. */
    const fx_input *input = &s->model->input;
    const fx_keras_file *keras = s->model->state;
    for (size_t i = 0; i < FX_COUNT(s->trail); i++)
        s->trail[i].place = "";
    read_heap(input, number_at(input, ROOT_HEADER_AT, 8), &s->trail[0].heap);
    if (fx_h5.H5Lvisit(keras->file, H5_INDEX_NAME, H5_ITER_INC, visit, s) < 0)
        return fx_reject(s->err, "HDF5 cannot read its groups");
    FX_TRY(s->status);
    if (!s->has_vars)
        return fx_fail_with_hint(s->err, FX_ERR_DATA, "read it with h5py, and save it as .npz",
                                 "it is HDF5, but in none of Keras's layouts");
    qsort(s->links, s->count, sizeof *s->links, by_place);
    *links = (fx_keras_links){FX_NEW(&s->model->arena, fx_keras_link, s->count), s->count};
    for (size_t i = 0; links->items && i < s->count; i++)
        links->items[i] = s->links[i].link;
    return links->items ? FX_OK : fx_out_of_memory(s->err);
}

fx_status fx_keras_read_links(fx_model *model, fx_error *err)
{
    survey s = {.model = model, .err = err};
    fx_keras_links links = {0}, weights = {0};
    fx_buf config = {0};
    fx_status st = list_links(&s, &links);
    if (st == FX_OK)
        st = fx_keras_load_config(model, &config, err);
    if (st == FX_OK)
        st = fx_keras_name_weights(model, links, fx_buf_span(&config), &weights, err);
    for (size_t i = 0; st == FX_OK && i < weights.count; i++)
        st = fx_keras_add_dataset(model, weights.items[i].path, weights.items[i].name, err);
    fx_buf_release(&config);
    for (size_t i = 0; i < FX_COUNT(s.trail); i++)
        fx_buf_release(&s.trail[i].heap);
    return st;
}

#endif

/* Reads the .metadata of a distributed checkpoint. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/base/path.h"
#include "core/formats/distcp/parts.h"
#include "core/formats/torch/torch.h"

#define MODULE "torch.distributed.checkpoint.metadata"

enum { MOST_CHUNKS = 4096 }; /* Of one tensor: each is compared with all the others. */

/* An entry of one of the pickle's dicts, to be found by bisection. */
typedef struct {
    const char *name;
    const fx_py *corner, *value;
    bool is_taken;
} row;

typedef struct {
    row *rows;
    size_t count;
} table;

typedef struct {
    fx_model *model;
    const fx_read_options *options;
    fx_arena arena;
    table descriptions, places;
    uint64_t claimed; /* Bytes of the files. No two chunks share any. */
    fx_error *err;
} checkpoint;

static const fx_py *field(const fx_py *object, const char *name)
{
    return fx_py_get(object->attributes, name);
}

/* The numbers in a torch.Size. */
static const fx_py *numbers(const fx_py *size)
{
    return size->kind == FX_PY_CALL ? fx_py_item(size->argument, 0) : size;
}

static int compare_rows(const void *left, const void *right)
{
    const row *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    for (size_t i = 0; !order && i < FX_MAX_RANK; i++) {
        const fx_py *x = fx_py_item(a->corner, i), *y = fx_py_item(b->corner, i);
        if (x->kind != FX_PY_INT && y->kind != FX_PY_INT)
            break;
        order = (x->number > y->number) - (x->number < y->number);
    }
    return order;
}

/* The keys are names, or objects that have a name and a corner. */
static fx_status make_table(checkpoint *c, const fx_py *dict, table *t)
{
    if (!fx_py_is_dict(dict))
        return fx_reject(c->err, "it does not list its tensors and their places");
    t->count = dict->count / 2;
    t->rows = FX_NEW(&c->arena, row, t->count);
    if (!t->rows)
        return fx_out_of_memory(c->err);
    for (size_t i = 0; i < t->count; i++) {
        const fx_py *key = dict->items[2 * i];
        t->rows[i] = (row){.name = key->kind == FX_PY_TEXT ? key->text : field(key, "fqn")->text,
                           .corner = numbers(field(key, "offset")),
                           .value = dict->items[2 * i + 1]};
    }
    qsort(t->rows, t->count, sizeof *t->rows, compare_rows);
    return FX_OK;
}

/* Gives each value once, and then NULL. */
static const fx_py *take(const table *t, const char *name, const fx_py *corner)
{
    row key = {.name = name, .corner = corner};
    row *found = bsearch(&key, t->rows, t->count, sizeof key, compare_rows);
    if (!found || found->is_taken)
        return NULL;
    found->is_taken = true;
    return found->value;
}

static fx_status find_file(checkpoint *c, const char *name, const fx_distcp_file **found)
{
    fx_model *model = c->model;
    if (!name[0] || strchr(name, '/'))
        return fx_reject(c->err, "its file '%s' is not in the checkpoint's folder", name);
    for (*found = model->state; *found; *found = (*found)->next)
        if (fx_streq(fx_path_base((*found)->path), name))
            return FX_OK;

    const char *folder = fx_path_parent(&model->arena, model->path);
    fx_distcp_file *file = FX_NEW(&model->arena, fx_distcp_file, 1);
    if (!folder || !file || !(file->path = fx_path_join(&model->arena, folder, name)))
        return fx_out_of_memory(c->err);
    if (!fx_path_exists(file->path))
        return fx_fail_with_hint(c->err, FX_ERR_DATA, "gather the files of all ranks in one folder",
                                 "'%s' is missing", file->path);
    FX_TRY(fx_input_open(&file->input, file->path, c->err));
    fx_context_add_input(c->options->ctx, file->input.fd);
    file->next = model->state;
    *found = model->state = file;
    model->size += file->input.size;
    return FX_OK;
}

static fx_status locate(checkpoint *c, const char *name, const fx_py *corner, fx_distcp_box *box)
{
    static const char resave[] = "save it with the default settings of FileSystemWriter";
    const fx_py *place = take(&c->places, name, corner);
    if (!place)
        return fx_reject(c->err, "one of its chunks has no place of its own in any file");
    if (field(place, "transform_descriptors")->count)
        return fx_fail_with_hint(c->err, FX_ERR_DATA, resave,
                                 "it went through the extension '%s', which fx cannot undo",
                                 fx_py_item(field(place, "transform_descriptors"), 0)->text);
    FX_TRY(find_file(c, field(place, "relative_path")->text, &box->file));
    const fx_input *input = &box->file->input;
    box->place = (fx_extent){(uint64_t)field(place, "offset")->number,
                             (uint64_t)field(place, "length")->number};
    if (box->place.offset > input->size || box->place.size > input->size - box->place.offset)
        return fx_reject(c->err, "'%s' is cut short: it ends at byte %" PRIu64, box->file->path,
                         input->size);
    if ((c->claimed += box->place.size) > c->model->size)
        return fx_reject(c->err, "its chunks share their bytes with others");

    uint8_t bytes[32];
    fx_span head = {bytes, FX_MIN(box->place.size, sizeof bytes)};
    FX_TRY(fx_input_read(input, box->place.offset, bytes, head.size, c->err));
    if (!fx_torch_probe(head))
        return fx_fail_with_hint(c->err, FX_ERR_DATA, resave,
                                 "what lies at byte %" PRIu64 " of '%s' is not from torch.save",
                                 box->place.offset, box->file->path);
    return FX_OK;
}

static fx_status add_box(checkpoint *c, const char *name, const fx_py *chunk, size_t rank,
                         fx_distcp_tiling *tiling)
{
    const fx_py *corner = numbers(field(chunk, "offsets")), *shape = numbers(field(chunk, "sizes"));
    uint64_t *sizes = FX_NEW(&c->model->arena, uint64_t, 2 * rank);
    if (!sizes)
        return fx_out_of_memory(c->err);
    if (corner->count != rank || shape->count != rank || !fx_py_sizes(corner, sizes) ||
        !fx_py_sizes(shape, sizes + rank))
        return fx_reject(c->err, "the offsets or sizes of a chunk are malformed");
    for (size_t i = 0; i < rank; i++)
        if (sizes[rank + i] == 0) /* There were more ranks than rows. */
            return FX_OK;
    fx_distcp_box *box = &tiling->boxes[tiling->count++];
    *box = (fx_distcp_box){.corner = sizes, .shape = sizes + rank};
    return locate(c, name, corner, box);
}

static fx_status add_tensor(checkpoint *c, const fx_distcp_item *item)
{
    const fx_py *size = numbers(field(item->value, "size")), *chunks = field(item->value, "chunks");
    /* The properties were a dict before they became a tuple. */
    const fx_py *properties = field(item->value, "properties"), *type = field(properties, "dtype");
    type = type->text[0] ? type : fx_py_item(properties->attributes, 0);

    uint64_t shape[FX_MAX_RANK];
    fx_tensor tensor = {.name = item->key, .rank = size->count, .shape = shape};
    if (!fx_py_sizes(size, shape) || chunks->kind != FX_PY_SEQUENCE)
        return fx_reject(c->err, "its shape or its chunks are malformed");
    if (!fx_torch_dtype(type->text, &tensor.dtype))
        return fx_model_omit(
            c->model,
            (fx_omission){item->key,
                          fx_label_printf("its type '%s' is not supported", type->text).text,
                          "cast it in Python, and save it again"},
            c->err);
    FX_TRY(fx_tensor_count_values(&tensor, c->err));
    size_t count = tensor.count ? chunks->count : 0;
    if (count > MOST_CHUNKS)
        return fx_reject(c->err, "it has %zu chunks; the limit is %d", count, MOST_CHUNKS);

    fx_distcp_tiling *tiling =
        fx_arena_alloc(&c->model->arena, 1, sizeof *tiling + count * sizeof *tiling->boxes);
    if (!tiling)
        return fx_out_of_memory(c->err);
    for (size_t i = 0; i < count; i++)
        FX_TRY(add_box(c, item->name, chunks->items[i], tensor.rank, tiling));
    tensor.detail = tiling;
    tensor.stored_size = fx_tensor_size(&tensor);
    FX_TRY(fx_distcp_check_tiling(&tensor, c->err));
    return fx_model_add(c->model, &tensor, c->err);
}

/* Anything but a tensor is pickled whole. A tensor within it shows as a member of its zip. */
static fx_status leave_out(checkpoint *c, const fx_distcp_item *item)
{
    static const char storage[] = "/data/0";
    fx_distcp_box box;
    fx_buf bytes = {0};
    FX_TRY(locate(c, item->name, NULL, &box));
    fx_status st =
        fx_input_append(&box.file->input, box.place.offset, box.place.size, &bytes, c->err);
    bool has_tensor = st == FX_OK && memmem(bytes.data, bytes.size, storage, strlen(storage));
    fx_buf_release(&bytes);
    FX_TRY(st);
    if (has_tensor)
        return fx_model_omit(
            c->model,
            (fx_omission){item->key, "it holds its values in a pickled object",
                          "make each of its tensors an entry of the state dict in Python"},
            c->err);
    return fx_warn_or_reject(c->options->ctx, c->err,
                             "'%s': '%.200s' is not a tensor, and is left out", c->model->path,
                             item->key);
}

/* `path` has the keys that were joined to make the name, if it is a sequence. */
static fx_status make_item(checkpoint *c, const char *name, const fx_py *path, fx_distcp_item *item)
{
    FX_TRY(fx_tensor_check_name(name, c->err));
    const fx_py *last = fx_py_item(path, path->count - 1),
                *value = take(&c->descriptions, name, NULL);
    const char *dot = strrchr(name, '.');
    size_t length = strlen(name), own = last->kind == FX_PY_TEXT         ? strlen(last->text) + 1
                                        : last->kind == FX_PY_INT && dot ? strlen(dot)
                                                                         : length;
    if (!value)
        return fx_reject(c->err, "it does not describe '%.200s' exactly once", name);
    *item = (fx_distcp_item){.name = name,
                             .dict = fx_arena_copy(&c->arena, name, length - FX_MIN(own, length)),
                             .value = value,
                             .is_tensor = fx_streq(value->text, MODULE ".TensorStorageMetadata"),
                             .is_weight = numbers(field(value, "size"))->count &&
                                          !strstr(name, "rng_state")};
    return item->dict ? FX_OK : fx_out_of_memory(c->err);
}

static fx_status read_items(checkpoint *c, const fx_py *root)
{
    const fx_py *described = field(root, "state_dict_metadata"),
                *paths = field(root, "planner_data");
    FX_TRY(make_table(c, described, &c->descriptions));
    FX_TRY(make_table(c, field(root, "storage_data"), &c->places));
    /* The descriptions are in the order of the ranks that wrote them, the paths in the model's. */
    const fx_py *listed = fx_py_is_dict(paths) && paths->count ? paths : described;
    size_t count = c->descriptions.count;
    if (listed->count / 2 != count)
        return fx_reject(c->err, "it names %zu entries, and describes %zu", listed->count / 2,
                         count);
    fx_distcp_item *items = FX_NEW(&c->arena, fx_distcp_item, count);
    if (!items)
        return fx_out_of_memory(c->err);
    for (size_t i = 0; i < count; i++)
        FX_TRY(make_item(c, listed->items[2 * i]->text, listed->items[2 * i + 1], &items[i]));

    FX_TRY(fx_distcp_choose(c->model, items, count, c->options->select, c->err));
    for (const fx_distcp_item *item = items; item < items + count; item++) {
        fx_status st = !item->key        ? FX_OK
                       : item->is_tensor ? add_tensor(c, item)
                                         : leave_out(c, item);
        FX_TRY(fx_wrap(c->err, st, "entry '%.200s'", item->name));
    }
    return FX_OK;
}

static fx_status read_model(fx_model *model, const fx_read_options *options, fx_error *err)
{
    if (model->size > FX_MAX_HEADER)
        return fx_reject(err, "its pickle is larger than the limit of %d bytes", FX_MAX_HEADER);
    model->class = &fx_distcp_model;
    model->unwritable = "the index of a distributed checkpoint";
    checkpoint c = {.model = model, .options = options, .err = err};
    fx_buf code = {0};
    fx_pickle pickle;
    fx_status st = fx_input_append(&model->input, 0, model->size, &code, err);
    if (st == FX_OK)
        st = fx_pickle_read(&pickle, fx_buf_span(&code), &c.arena, err);
    if (st == FX_OK)
        st = read_items(&c, pickle.root);
    fx_buf_release(&code);
    fx_arena_release(&c.arena);
    return st;
}

/* The pickle starts by naming the class of its root. */
static int probe(fx_span head)
{
    enum { NAMED_WITHIN = 64 };
    bool is_named =
        memmem(head.data, FX_MIN(head.size, (size_t)NAMED_WITHIN), MODULE, strlen(MODULE));
    return is_named && head.data[0] == 0x80 ? 95 : 0;
}

const fx_format fx_format_distcp = {
    .name = "distcp", .aliases = "", .extensions = "", .probe = probe, .read = read_model};

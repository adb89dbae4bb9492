/* Reads a PyTorch checkpoint: its pickle, and any storages that lie beside it. */
#include <fnmatch.h>

#include "core/base/limits.h"
#include "core/formats/pickle/tokens.h"
#include "core/formats/torch/checkpoint.h"

static fx_status find_member(fx_torch_file *c, const char *name, fx_zip_entry *entry)
{
    const char *path = fx_arena_printf(&c->arena, "%s/%s", c->folder, name);
    return path ? fx_zip_find(c->model, path, entry, c->err) : fx_out_of_memory(c->err);
}

static fx_status read_round(fx_torch_file *c)
{
    fx_zip_entry entry;
    double round;
    FX_TRY(find_member(c, FX_TORCH_ROUND, &entry));
    if (!entry.name || entry.size > sizeof "-2147483648")
        return FX_OK;
    FX_TRY(fx_zip_load(c->model, &entry, &c->code, c->err));
    c->model->has_round =
        fx_parse_number(fx_buf_text(&c->code), &round) && round >= INT32_MIN && round <= INT32_MAX;
    c->model->round = c->model->has_round ? (int32_t)round : 0;
    c->code.size = 0;
    return FX_OK;
}

/* NVIDIA FLARE keeps the round beside the model. In a copy, that one is the template's. */
static void read_flare_round(fx_torch_file *c)
{
    const fx_py *round = fx_py_get(fx_py_get(c->pickle.root, "meta_props"), "current_round");
    if (c->model->has_round || round->kind != FX_PY_INT || round->number < 0 ||
        round->number > INT32_MAX)
        return;
    c->model->has_round = true;
    c->model->round = (int32_t)round->number;
}

static fx_status open_zip(fx_torch_file *c)
{
    fx_buf *code = &c->code;
    FX_TRY(fx_zip_open(c->model, c->err));
    fx_zip_entry entry = {.name = ""}, weights;
    if (fx_zip_count(c->model))
        FX_TRY(fx_zip_entry_at(c->model, 0, &entry, c->err));
    c->folder = fx_arena_copy(&c->arena, entry.name, strcspn(entry.name, "/"));
    if (!c->folder)
        return fx_out_of_memory(c->err);
    FX_TRY(fx_zip_find(c->model, "model.weights.h5", &weights, c->err));
    if (weights.name)
        return fx_fail_with_hint(c->err, FX_ERR_DATA, "unzip it, and read model.weights.h5",
                                 "it is a .keras archive that was packed again with other files");

    FX_TRY(find_member(c, "byteorder", &entry));
    if (entry.name && entry.size <= sizeof "little")
        FX_TRY(fx_zip_load(c->model, &entry, code, c->err));
    c->big_endian = fx_span_equal(fx_buf_span(code), fx_span_of("big"));
    code->size = 0;

    FX_TRY(read_round(c));
    FX_TRY(find_member(c, "data.pkl", &entry));
    if (!entry.name)
        return fx_fail_with_hint(c->err, FX_ERR_DATA, "if a model is inside, unpack it first",
                                 "it is a zip archive, but neither PyTorch's nor NumPy's");
    if (entry.size > FX_MAX_HEADER)
        return fx_fail_with_hint(c->err, FX_ERR_DATA,
                                 "save only its state dict in Python, as tensors",
                                 "its pickle is larger than the limit of %d bytes", FX_MAX_HEADER);
    FX_TRY(fx_zip_load(c->model, &entry, code, c->err));
    return fx_pickle_read(&c->pickle, fx_buf_span(code), &c->arena, c->err);
}

/* Each tensor is compared with the first of its storage, which is where tied weights lie. */
static fx_status find_twins(fx_torch_file *c)
{
    fx_model *model = c->model;
    size_t *twins = FX_NEW(&model->arena, size_t, model->count);
    const fx_tensor **first = FX_NEW(&c->arena, const fx_tensor *,
                                     1 + (c->storages ? c->storage_count : fx_zip_count(model)));
    if (!twins || !first)
        return fx_out_of_memory(c->err);
    for (size_t i = 0; i < model->count; i++) {
        const fx_tensor *tensor = &model->tensors[i];
        const fx_tensor **twin = &first[((const fx_zip_array *)tensor->detail)->entry.index];
        *twin = *twin ? *twin : tensor;
        twins[i] = fx_zip_same_array(*twin, tensor) ? (size_t)(*twin - model->tensors) : i;
        if (twins[i] != i)
            model->twins = twins;
    }
    return FX_OK;
}

static fx_status open_checkpoint(fx_torch_file *c)
{
    uint8_t bytes[32];
    fx_span head = {bytes, FX_MIN(c->model->size, sizeof bytes)};
    FX_TRY(fx_input_read(&c->model->input, 0, bytes, head.size, c->err));
    return fx_torch_is_legacy(head) ? fx_torch_open_legacy(c) : open_zip(c);
}

/* What pickle.dump writes is a checkpoint that has no storages. */
static fx_status open_bare(fx_torch_file *c)
{
    fx_model *model = c->model;
    model->unwritable = "a pickle of arrays";
    if (model->size > FX_MAX_FLOWER_ROUND)
        return fx_fail_with_hint(c->err, FX_ERR_DATA, "save its arrays with numpy.savez",
                                 "it is a pickle larger than the limit of %lld bytes",
                                 FX_MAX_FLOWER_ROUND);
    c->storages = FX_NEW(&c->arena, fx_storage, 1);
    FX_TRY(c->storages ? fx_input_append(&model->input, 0, model->size, &c->code, c->err)
                       : fx_out_of_memory(c->err));
    FX_TRY(fx_pickle_read(&c->pickle, fx_buf_span(&c->code), &c->arena, c->err));
    if (c->pickle.size < model->size)
        return fx_fail_with_hint(c->err, FX_ERR_DATA, "save all its arrays with one pickle.dump",
                                 "more follows its pickle, from byte %zu", c->pickle.size);
    return FX_OK;
}

/* What PyTorch's own layers and TorchScript name. A further dot would reach into any library. */
static bool is_of_a_standard_module(const char *global)
{
    return (fnmatch("torch.nn.modules.*.[A-Z]*", global, 0) == 0 &&
            fnmatch("*.*.*.*.*.*", global, 0) != 0) ||
           fx_starts_with(global, "__torch__.") ||
           fx_word_in(global, "torch.nn.functional.relu torch._C._nn.gelu "
                              "torch.jit._pickle.restore_type_tag torch.jit._pickle.build_intlist "
                              "torch.jit._pickle.build_boollist torch.jit._pickle.build_doublelist "
                              "torch.jit._pickle.build_tensorlist");
}

static fx_status read_checkpoint(fx_torch_file *c)
{
    c->note_room = FX_MAX_HEADER;
    c->array_room = FX_MAX_PICKLE_REPEATS * c->pickle.size;
    FX_TRY(fx_torch_add_state_dict(c));
    read_flare_round(c);
    FX_TRY(find_twins(c));
    FX_TRY(fx_torch_find_moments(c));

    const fx_py *globals = &c->pickle.globals;
    for (size_t i = 0; i < globals->count; i++)
        if (!fx_torch_allows(globals->items[i]->text) &&
            !is_of_a_standard_module(globals->items[i]->text))
            return fx_warn_or_reject(
                c->options->ctx, c->err,
                "'%s' also names %s, which is not on fx's allow-list; fx ran nothing, "
                "and took only the tensors",
                c->model->path, globals->items[i]->text);
    return FX_OK;
}

static fx_status read_with(fx_status (*open)(fx_torch_file *c), fx_model *model,
                           const fx_read_options *options, fx_error *err)
{
    fx_torch_file c = {.model = model, .options = options, .err = err};
    fx_status st = open(&c);
    if (st == FX_OK)
        st = read_checkpoint(&c);
    fx_buf_release(&c.code);
    fx_arena_release(&c.arena);
    return st;
}

fx_status fx_torch_read(fx_model *model, const fx_read_options *options, fx_error *err)
{
    return read_with(open_checkpoint, model, options, err);
}

int fx_torch_probe(fx_span head)
{
    return fx_torch_is_legacy(head) ? 90 : fx_span_starts_with(head, "PK\3\4") ? 50 : 0;
}

static fx_status read_bare(fx_model *model, const fx_read_options *options, fx_error *err)
{
    return read_with(open_bare, model, options, err);
}

/* Protocols 2 to 5. The size of a safetensors header can start alike, so the score is low. */
static int probe_bare(fx_span head)
{
    return head.size > 2 && head.data[0] == PICKLE_PROTO && head.data[1] >= 2 &&
                   head.data[1] <= 5 && head.data[2]
               ? 20
               : 0;
}

const fx_format fx_format_pickle = {
    .name = "pickle", .aliases = "", .extensions = "", .probe = probe_bare, .read = read_bare};

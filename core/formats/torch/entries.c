/* Makes tensors of the entries of a state dict. */
#include "core/base/limits.h"
#include "core/formats/numpy/pickled.h"
#include "core/formats/torch/checkpoint.h"

#define REBUILD "torch._utils._rebuild_"

bool fx_torch_is_tensor(const fx_py *value)
{
    return value->kind == FX_PY_CALL &&
           (fx_starts_with(value->text, REBUILD) ||
            fx_streq(value->text, "torch._tensor._rebuild_from_type_v2"));
}

bool fx_torch_allows(const char *global)
{
    fx_dtype dtype;
    const char *in_torch = fx_starts_with(global, "torch.") ? global + strlen("torch.") : "";
    const char *in_numpy = fx_starts_with(global, "numpy.") ? strrchr(global, '.') + 1 : "";
    return fx_word_in(in_numpy, "_reconstruct _frombuffer scalar ndarray dtype") ||
           fx_starts_with(global, REBUILD) || fx_ends_with(in_torch, "Storage") ||
           (in_torch[0] && fx_dtype_find(in_torch, &dtype)) ||
           fx_word_in(in_torch,
                      "Size device Tensor nn.parameter.Parameter _tensor._rebuild_from_type_v2") ||
           fx_word_in(global, "collections.OrderedDict collections.defaultdict collections.Counter "
                              "_codecs.encode __builtin__.bytes __builtin__.set builtins.set "
                              "__builtin__.dict builtins.dict __builtin__.complex builtins.complex "
                              "__builtin__.bytearray builtins.bytearray");
}

static fx_status omit(fx_torch_file *c, const char *name, const char *cause, const char *remedy)
{
    return fx_model_omit(c->model, (fx_omission){name, cause, remedy}, c->err);
}

/* `entry->name` is NULL if there is no such storage. */
static fx_status find_storage(fx_torch_file *c, const char *key, fx_zip_entry *entry)
{
    if (c->storages) {
        const fx_storage *storage = fx_torch_legacy_storage(c, key);
        *entry = storage ? storage->entry : (fx_zip_entry){0};
        return FX_OK;
    }
    const char *path = fx_arena_printf(&c->arena, "%s/data/%s", c->folder, key);
    return path ? fx_zip_find(c->model, path, entry, c->err) : fx_out_of_memory(c->err);
}

/* A value may be shared, so it is visited once outside an optimizer's state and once inside. */
static fx_status find_moments(fx_torch_file *c, fx_py *value, bool is_state, int depth)
{
    bool is_leaf = !value || !(value->count || value->argument || value->attributes);
    if (is_leaf || value->visits > is_state || depth > FX_MAX_NESTING)
        return FX_OK;
    value->visits = 1 + is_state;
    if (is_state && value->kind == FX_PY_PERSISTENT) {
        fx_zip_entry entry;
        FX_TRY(find_storage(c, fx_py_item(value->argument, 2)->text, &entry));
        fx_extent moment = {c->storages ? entry.start : entry.index, entry.size};
        return entry.name ? fx_model_add_moment(c->model, moment, c->err) : FX_OK;
    }
    if (fx_torch_is_optimizer(value))
        FX_TRY(find_moments(c, fx_py_get(value, "state"), true, depth + 1));
    for (size_t i = 0; i < value->count; i++)
        FX_TRY(find_moments(c, value->items[i], is_state, depth + 1));
    FX_TRY(find_moments(c, value->argument, is_state, depth + 1));
    return find_moments(c, value->attributes, is_state, depth + 1);
}

fx_status fx_torch_find_moments(fx_torch_file *c)
{
    return find_moments(c, c->pickle.root, false, 0);
}

/* The arguments are the storage, offset, shape, strides, requires_grad, hooks, then in version 3
 * the dtype, and last any flags. */
static fx_status add_plain_tensor(fx_torch_file *c, const char *name, const fx_py *arguments,
                                  bool has_dtype)
{
    static const char resave[] = "make it an ordinary dense tensor in Python, and save it again";
    uint64_t shape[FX_MAX_RANK], strides[FX_MAX_RANK];
    const fx_py *storage = fx_py_item(arguments, 0)->argument, *offset = fx_py_item(arguments, 1);
    fx_tensor tensor = {.name = name, .shape = shape, .rank = fx_py_item(arguments, 2)->count};
    fx_zip_array array = {.strides = strides, .big_endian = c->big_endian};
    if (fx_ends_with(fx_py_item(arguments, 0)->text, "._load_from_bytes"))
        return omit(c, name, "it is a PyTorch tensor that was pickled without torch.save",
                    "if you trust the file, load it in Python and save it with torch.save");
    if (fx_py_item(arguments, 0)->kind != FX_PY_PERSISTENT || offset->kind != FX_PY_INT ||
        offset->number < 0 || (uint64_t)offset->number > FX_MAX_VALUES ||
        !fx_py_sizes(fx_py_item(arguments, 2), shape) ||
        !fx_py_sizes(fx_py_item(arguments, 3), strides) ||
        fx_py_item(arguments, 3)->count != tensor.rank)
        return fx_reject(c->err, "its storage, shape or strides are malformed");

    const char *type = (has_dtype ? fx_py_item(arguments, 6) : fx_py_item(storage, 1))->text;
    if (!fx_torch_dtype(type, &tensor.dtype))
        return omit(c, name, fx_label_printf("its type '%s' is not supported", type).text, resave);
    if (fx_py_item(arguments, has_dtype ? 7 : 6)->count)
        return omit(c, name, "it is a lazily negated or conjugated view", resave);
    FX_TRY(find_storage(c, fx_py_item(storage, 2)->text, &array.entry));
    if (!array.entry.name)
        return fx_reject(c->err, "its storage '%s' is not in the file",
                         fx_py_item(storage, 2)->text);
    /* Before PyTorch 0.4.1, a storage could be a view that starts within another. */
    int64_t view_start = fx_py_item(fx_py_item(storage, 5), 1)->number;
    if (view_start < 0 || (uint64_t)view_start > FX_MAX_VALUES)
        return fx_reject(c->err, "its storage is malformed");
    array.offset = (uint64_t)(view_start + offset->number) * fx_dtype_size(tensor.dtype);
    return fx_zip_add_array(c->model, tensor, array, c->err);
}

static fx_status add_tensor(fx_torch_file *c, const char *name, const char *function,
                            const fx_py *arguments, int depth)
{
    const char *kind = fx_starts_with(function, REBUILD) ? function + strlen(REBUILD) : "";
    if (fx_word_in(kind, "tensor tensor_v2 tensor_v3"))
        return add_plain_tensor(c, name, arguments, fx_streq(kind, "tensor_v3"));
    if (depth < FX_MAX_NESTING && fx_word_in(kind, "parameter parameter_with_state"))
        return add_tensor(c, name, fx_py_item(arguments, 0)->text,
                          fx_py_item(arguments, 0)->argument, depth + 1);
    if (fx_starts_with(fx_py_item(arguments, 1)->text, "torch.distributed."))
        return omit(
            c, name, "it is one rank's part of a sharded tensor",
            "save from all ranks with torch.distributed.checkpoint.save, and give fx that folder");
    if (depth < FX_MAX_NESTING && fx_ends_with(function, "._rebuild_from_type_v2"))
        return add_tensor(c, name, fx_py_item(arguments, 0)->text, fx_py_item(arguments, 2),
                          depth + 1);
    return omit(c, name, fx_label_printf("it is not a dense tensor: it needs %s", function).text,
                "call .to_dense() or .dequantize() on it in Python, and save it again");
}

/* True if a storage or a NumPy array lies anywhere within. What contains itself, or is too deep to
 * search, is taken to have one. */
static bool has_values(fx_py *value, int depth)
{
    if (!value || value->searched)
        return value && value->has_values;
    value->searched = value->has_values = true;
    bool found = depth > FX_MAX_NESTING || value->kind == FX_PY_PERSISTENT ||
                 fx_py_is_array(value) || has_values(value->argument, depth + 1) ||
                 has_values(value->attributes, depth + 1);
    for (size_t i = 0; !found && i < value->count; i++)
        found = has_values(value->items[i], depth + 1);
    value->has_values = found;
    return found;
}

bool fx_torch_has_values_beside(fx_py *whole, fx_py *part)
{
    part->searched = true;
    return has_values(whole, 0);
}

bool fx_torch_is_optimizer(const fx_py *value)
{
    for (size_t i = 0; fx_py_is_dict(value) && i < value->count; i += 2)
        if (fx_streq(value->items[i]->text, "param_groups"))
            return true;
    return false;
}

static fx_status omit_container(fx_torch_file *c, const char *name, const fx_py *value)
{
    if (strstr(name, "_packed_params") || fx_ends_with(value->text, ".ScriptObject"))
        return omit(c, name, "it holds the packed weights of a quantized layer",
                    "save the model as it was before it was quantized");
    const char *kind = fx_py_is_dict(value)            ? "dict"
                       : value->kind == FX_PY_SEQUENCE ? "tuple or list"
                       : value->kind == FX_PY_CALL     ? value->text
                                                       : "storage";
    return omit(c, name, fx_label_printf("it holds its values in a %s", kind).text,
                "make each of its tensors an entry of the state dict in Python");
}

fx_status fx_torch_add_entry(fx_torch_file *c, const char *name, fx_py *value)
{
    bool is_numpy = fx_py_is_array(value) || fx_py_is_scalar(value);
    if (is_numpy || fx_torch_is_tensor(value)) {
        fx_status st = is_numpy
                           ? fx_add_pickled_array(c->model, name, value, &c->array_room, c->err)
                           : add_tensor(c, name, value->text, value->argument, 0);
        return fx_wrap(c->err, st, "tensor '%.200s'", name);
    }
    if (!fx_torch_is_optimizer(value) && has_values(value, 0))
        return omit_container(c, name, value);
    bool is_extra_state = fx_ends_with(name, FX_EXTRA_STATE), is_kept = false;
    if (is_extra_state)
        FX_TRY(fx_torch_keep_extra_state(c, name, value, &is_kept));
    else if (value->kind == FX_PY_CALL && !fx_torch_allows(value->text))
        return fx_fail_with_hint(c->err, FX_ERR_DATA,
                                 "if you trust it, save only its tensors in Python",
                                 "its pickle would call %s for '%.200s'; that is not on fx's "
                                 "allow-list, and fx runs nothing",
                                 value->text, name);
    return fx_warn_or_reject(c->options->ctx, c->err, "'%s': '%.200s' is not a tensor, and %s",
                             c->model->path, name,
                             is_kept ? "only a copy in PyTorch's format keeps it" : "is left out");
}

/* Reads a PyTorch checkpoint: finds the state dict in its pickle, and each tensor in the zip. */
#include "core/formats/zip/read.h"
#include "core/base/limits.h"
#include "core/formats/torch/pickle.h"
#include "core/formats/torch/torch.h"

#define REBUILD "torch._utils._rebuild_"

static const char usual_keys[] = "model_state_dict state_dict model";
static const char module_hint[] =
    "if you trust it, convert it in Python: torch.save(torch.load(OLD, "
    "weights_only=False).state_dict(), NEW)";

typedef struct {
    fx_model *model;
    const fx_read_options *options;
    fx_arena arena;
    const char *folder; /* All members are in one. */
    bool big_endian;
    fx_error *err;
} checkpoint;

/* The calls that fx gives a meaning. It makes none of them. */
static bool is_dict(const fx_py *value)
{
    return value->kind == FX_PY_DICT ||
           (value->kind == FX_PY_CALL &&
            fx_word_in(value->text, "collections.OrderedDict collections.defaultdict"));
}

static bool is_tensor(const fx_py *value)
{
    return value->kind == FX_PY_CALL &&
           (fx_starts_with(value->text, REBUILD) ||
            fx_streq(value->text, "torch._tensor._rebuild_from_type_v2"));
}

static bool is_allowed(const char *global)
{
    fx_dtype dtype;
    const char *in_torch = fx_starts_with(global, "torch.") ? global + strlen("torch.") : "";
    return fx_starts_with(global, REBUILD) || fx_ends_with(in_torch, "Storage") ||
           (in_torch[0] && fx_dtype_find(in_torch, &dtype)) ||
           fx_word_in(in_torch,
                      "Size device Tensor nn.parameter.Parameter _tensor._rebuild_from_type_v2") ||
           fx_word_in(global, "collections.OrderedDict collections.defaultdict collections.Counter "
                              "_codecs.encode __builtin__.set builtins.set "
                              "__builtin__.dict builtins.dict __builtin__.complex builtins.complex "
                              "__builtin__.bytearray builtins.bytearray");
}

static const fx_py *item(const fx_py *sequence, size_t index)
{
    static const fx_py nothing = {.text = ""};
    return sequence && sequence->kind == FX_PY_SEQUENCE && index < sequence->count
               ? sequence->items[index]
               : &nothing;
}

static fx_status find_member(checkpoint *c, const char *folder, const char *name,
                             fx_zip_entry *entry)
{
    const char *path = fx_arena_printf(&c->arena, "%s/%s%s", c->folder, folder, name);
    return path ? fx_zip_find(c->model, path, entry, c->err) : fx_out_of_memory(c->err);
}

static bool read_sizes(const fx_py *tuple, uint64_t *sizes)
{
    for (size_t i = 0; i < tuple->count && i < FX_MAX_RANK; i++) {
        if (tuple->items[i]->kind != FX_PY_INT || tuple->items[i]->number < 0)
            return false;
        sizes[i] = (uint64_t)tuple->items[i]->number;
    }
    return tuple->kind == FX_PY_SEQUENCE;
}

/* From the storage's class or, in version 3, from the name of the dtype. */
static bool read_dtype(const char *global, fx_dtype *dtype)
{
    const char *name = strrchr(global, '.');
    for (int i = 0; name && fx_starts_with(global, "torch.") && i < FX_DTYPE_COUNT; i++) {
        *dtype = (fx_dtype)i;
        if (fx_streq(name + 1, fx_dtype_name(*dtype)) ||
            (fx_torch_storages[i] && fx_streq(name + 1, fx_torch_storages[i])))
            return true;
    }
    return false;
}

static fx_status omit(checkpoint *c, const char *name, const char *cause, const char *remedy)
{
    return fx_model_omit(c->model, (fx_omission){name, cause, remedy}, c->err);
}

/* The arguments are the storage, offset, shape, strides, requires_grad, hooks, then in version 3
 * the dtype, and last any flags. */
static fx_status add_plain_tensor(checkpoint *c, const char *name, const fx_py *arguments,
                                  bool has_dtype)
{
    static const char resave[] = "make it an ordinary dense tensor in Python, and save it again";
    uint64_t shape[FX_MAX_RANK], strides[FX_MAX_RANK];
    const fx_py *storage = item(arguments, 0)->argument, *offset = item(arguments, 1);
    fx_tensor tensor = {.name = name, .shape = shape, .rank = item(arguments, 2)->count};
    fx_zip_array array = {.strides = strides, .big_endian = c->big_endian};
    if (item(arguments, 0)->kind != FX_PY_PERSISTENT || offset->kind != FX_PY_INT ||
        offset->number < 0 || (uint64_t)offset->number > FX_MAX_VALUES ||
        !read_sizes(item(arguments, 2), shape) || !read_sizes(item(arguments, 3), strides) ||
        item(arguments, 3)->count != tensor.rank)
        return fx_reject(c->err, "its storage, shape or strides are malformed");

    const char *type = (has_dtype ? item(arguments, 6) : item(storage, 1))->text;
    if (!read_dtype(type, &tensor.dtype))
        return omit(c, name, fx_label_printf("its type '%s' is not supported", type).text, resave);
    if (item(arguments, has_dtype ? 7 : 6)->count)
        return omit(c, name, "it is a lazily negated or conjugated view", resave);
    FX_TRY(find_member(c, "data/", item(storage, 2)->text, &array.entry));
    if (!array.entry.name)
        return fx_reject(c->err, "its storage '%s' is not in the file", item(storage, 2)->text);
    array.offset = (uint64_t)offset->number * fx_dtype_size(tensor.dtype);
    return fx_zip_add_array(c->model, tensor, array, c->err);
}

static fx_status add_tensor(checkpoint *c, const char *name, const char *function,
                            const fx_py *arguments, int depth)
{
    const char *kind = fx_starts_with(function, REBUILD) ? function + strlen(REBUILD) : "";
    if (fx_word_in(kind, "tensor tensor_v2 tensor_v3"))
        return add_plain_tensor(c, name, arguments, fx_streq(kind, "tensor_v3"));
    if (depth < FX_MAX_NESTING && fx_word_in(kind, "parameter parameter_with_state"))
        return add_tensor(c, name, item(arguments, 0)->text, item(arguments, 0)->argument,
                          depth + 1);
    if (depth < FX_MAX_NESTING && fx_ends_with(function, "._rebuild_from_type_v2"))
        return add_tensor(c, name, item(arguments, 0)->text, item(arguments, 2), depth + 1);
    return omit(c, name, fx_label_printf("it is not a dense tensor: it needs %s", function).text,
                "call .to_dense() or .dequantize() on it in Python, and save it again");
}

/* True if a storage or a NumPy array lies anywhere within. What contains itself, or is too deep to
 * search, is taken to have one. */
static bool has_values(fx_py *value, int depth)
{
    if (!value || value->seen)
        return value && value->has_values;
    value->seen = value->has_values = true;
    bool found = depth > FX_MAX_NESTING || value->kind == FX_PY_PERSISTENT ||
                 (value->kind == FX_PY_CALL && fx_starts_with(value->text, "numpy.") &&
                  (fx_ends_with(value->text, "._reconstruct") ||
                   fx_ends_with(value->text, "._frombuffer"))) ||
                 has_values(value->argument, depth + 1) || has_values(value->attributes, depth + 1);
    for (size_t i = 0; !found && i < value->count; i++)
        found = has_values(value->items[i], depth + 1);
    value->has_values = found;
    return found;
}

static bool is_optimizer_state(const fx_py *value)
{
    for (size_t i = 0; is_dict(value) && i < value->count; i += 2)
        if (fx_streq(value->items[i]->text, "param_groups"))
            return true;
    return false;
}

static fx_status omit_container(checkpoint *c, const char *name, const fx_py *value)
{
    if (strstr(name, "_packed_params") || fx_streq(value->text, "torch.ScriptObject"))
        return omit(c, name, "it holds the packed weights of a quantized layer",
                    "save the model as it was before it was quantized");
    const char *kind = is_dict(value)                  ? "dict"
                       : value->kind == FX_PY_SEQUENCE ? "tuple or list"
                       : value->kind == FX_PY_CALL     ? value->text
                                                       : "storage";
    return omit(c, name, fx_label_printf("it holds its values in a %s", kind).text,
                "make each of its tensors an entry of the state dict in Python");
}

static fx_status add_entry(checkpoint *c, const fx_py *key, fx_py *value)
{
    fx_label number = fx_label_printf("%lld", (long long)key->number);
    const char *name = key->kind == FX_PY_INT ? number.text : key->text;
    if (key->kind != FX_PY_TEXT && key->kind != FX_PY_INT)
        return fx_reject(c->err, "a key of its state dict is not text");
    if (is_tensor(value)) {
        fx_status st = add_tensor(c, name, value->text, value->argument, 0);
        return fx_wrap(c->err, st, "tensor '%.200s'", name);
    }
    if (!is_optimizer_state(value) && has_values(value, 0))
        return omit_container(c, name, value);
    if (value->kind == FX_PY_CALL && !is_allowed(value->text))
        return fx_fail_with_hint(c->err, FX_ERR_DATA,
                                 "if you trust it, save only its tensors in Python",
                                 "its pickle would call %s for '%.200s'; that is not on fx's "
                                 "allow-list, and fx runs nothing",
                                 value->text, name);
    return fx_warn_or_reject(c->options->ctx, c->err,
                             "'%s': '%.200s' is not a tensor, and is left out", c->model->path,
                             name);
}

static bool holds_tensors(const fx_py *dict)
{
    for (size_t i = 1; is_dict(dict) && i < dict->count; i += 2)
        if (is_tensor(dict->items[i]))
            return true;
    return false;
}

/* If so, the tensors beside that part may be no more than a loss or a step. */
static bool nests_tensors(const fx_py *dict)
{
    for (size_t i = 1; i < dict->count; i += 2)
        if (holds_tensors(dict->items[i]))
            return true;
    return false;
}

/* A key may hold dots itself. */
static fx_py *follow(fx_py *dict, const char *path)
{
    for (size_t i = 0; is_dict(dict) && i + 1 < dict->count; i += 2) {
        const fx_py *key = dict->items[i];
        fx_label number = fx_label_printf("%lld", (long long)key->number);
        const char *name = key->kind == FX_PY_INT ? number.text : key->text,
                   *rest = path + strnlen(path, strlen(name));
        fx_py *found = NULL;
        if (name[0] && fx_starts_with(path, name))
            found = !*rest                ? dict->items[i + 1]
                    : strchr("./", *rest) ? follow(dict->items[i + 1], rest + 1)
                                          : NULL;
        if (found)
            return found;
    }
    return NULL;
}

static void list_candidates(fx_py *dict, const char *path, int depth, fx_label *list)
{
    if (!is_dict(dict) || dict->seen || depth > 3)
        return;
    dict->seen = true;
    if (path[0] && holds_tensors(dict))
        *list = fx_label_printf("%s%s%s", list->text, list->text[0] ? ", " : "", path);
    for (size_t i = 0; i + 1 < dict->count; i += 2)
        if (dict->items[i]->kind == FX_PY_TEXT)
            list_candidates(
                dict->items[i + 1],
                fx_label_printf("%s%s%s", path, path[0] ? "." : "", dict->items[i]->text).text,
                depth + 1, list);
}

static bool is_object(const fx_py *value)
{
    return value && value->kind == FX_PY_CALL && !is_dict(value) && !is_tensor(value);
}

static fx_status find_state_dict(checkpoint *c, fx_py *root, fx_py **state)
{
    const char *select = c->options->select;
    size_t usual = 0;
    *state = select && !fx_streq(select, ".") ? follow(root, select) : root;
    for (size_t i = 0; !select && is_dict(root) && i + 1 < root->count; i += 2) {
        fx_py *value = root->items[i + 1];
        if (!fx_word_in(root->items[i]->text, usual_keys))
            continue;
        if (holds_tensors(value) || (is_object(value) && !usual))
            *state = value;
        usual += holds_tensors(value);
    }
    if (*state && is_object(*state))
        return fx_fail_with_hint(
            c->err, FX_ERR_DATA, module_hint,
            "it holds a whole pickled module or object (%s), not a state dict, and fx runs nothing",
            (*state)->text);
    if (*state && holds_tensors(*state) && usual <= 1 && (select || usual || !nests_tensors(root)))
        return FX_OK;

    fx_label candidates = fx_label_printf("%s", holds_tensors(root) ? "." : "");
    list_candidates(root, "", 0, &candidates);
    if (select)
        fx_error_set(c->err, "it has no state dict at '%s'", select);
    else
        fx_error_set(c->err, candidates.text[0] ? "it is not clear which of its parts is the model"
                                                : "it holds no state dict");
    if (candidates.text[0])
        fx_error_hint(c->err, "choose with " FX_OPTION("select") ": %s", candidates.text);
    else
        fx_error_hint(c->err,
                      "fx reads a dict of tensors, as from torch.save(model.state_dict(), NEW)");
    return FX_ERR_DATA;
}

static fx_status read_members(checkpoint *c, fx_buf *code)
{
    fx_zip_entry entry = {.name = ""}, script, config;
    if (fx_zip_count(c->model))
        FX_TRY(fx_zip_entry_at(c->model, 0, &entry, c->err));
    c->folder = fx_arena_copy(&c->arena, entry.name, strcspn(entry.name, "/"));
    if (!c->folder)
        return fx_out_of_memory(c->err);
    FX_TRY(fx_zip_find(c->model, "model.weights.h5", &config, c->err));
    if (config.name)
        return fx_fail_with_hint(
            c->err, FX_ERR_DATA, FX_KERAS_CONVERSION,
            "it is a .keras archive, whose weights have no names without the architecture");
    FX_TRY(find_member(c, "", "constants.pkl", &script));
    if (script.name)
        return fx_fail_with_hint(c->err, FX_ERR_DATA,
                                 "if you trust it, convert it in Python: "
                                 "torch.save(torch.jit.load(OLD).state_dict(), NEW)",
                                 "it is a TorchScript program, not a state dict");

    FX_TRY(find_member(c, "", "byteorder", &entry));
    if (entry.name && entry.size <= sizeof "little")
        FX_TRY(fx_zip_load(c->model, &entry, code, c->err));
    c->big_endian = fx_span_equal(fx_buf_span(code), fx_span_of("big"));
    code->size = 0;

    FX_TRY(find_member(c, "", "data.pkl", &entry));
    if (!entry.name)
        return fx_fail_with_hint(c->err, FX_ERR_DATA, "if a model is inside, unpack it first",
                                 "it is a zip archive, but neither PyTorch's nor NumPy's");
    if (entry.size > FX_MAX_HEADER)
        return fx_reject(c->err, "its pickle is larger than the limit of %d bytes", FX_MAX_HEADER);
    return fx_zip_load(c->model, &entry, code, c->err);
}

static fx_status read_checkpoint(checkpoint *c, fx_buf *code)
{
    fx_pickle pickle;
    fx_py *state;
    FX_TRY(fx_zip_open(c->model, c->err));
    FX_TRY(read_members(c, code));
    FX_TRY(fx_pickle_read(&pickle, fx_buf_span(code), &c->arena, c->err));
    FX_TRY(find_state_dict(c, pickle.root, &state));
    for (size_t i = 0; i + 1 < state->count; i += 2)
        FX_TRY(add_entry(c, state->items[i], state->items[i + 1]));

    for (size_t i = 0; i < pickle.globals.count; i++)
        if (!is_allowed(pickle.globals.items[i]->text))
            return fx_warn_or_reject(
                c->options->ctx, c->err,
                "'%s' also names %s, which is not on fx's allow-list; fx ran nothing, "
                "and took only the tensors",
                c->model->path, pickle.globals.items[i]->text);
    return FX_OK;
}

fx_status fx_torch_read(fx_model *model, const fx_read_options *options, fx_error *err)
{
    checkpoint c = {.model = model, .options = options, .err = err};
    fx_buf code = {0};
    fx_status st = read_checkpoint(&c, &code);
    fx_buf_release(&code);
    fx_arena_release(&c.arena);
    return st;
}

int fx_torch_probe(fx_span head)
{
    return fx_span_starts_with(head, "PK\3\4") ? 50 : 0;
}

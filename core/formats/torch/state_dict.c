/* Decides which part of a checkpoint is the model. */
#include "core/formats/numpy/pickled.h"
#include "core/formats/torch/checkpoint.h"

enum {
    DEEPEST = 3,     /* How far down a state dict is looked for. A deeper one must be selected. */
    MOST_LISTED = 64 /* Parts that are told to the user. */
};

/* The parts of a dict or a list, alike. */
static size_t part_count(const fx_py *whole)
{
    return fx_py_is_dict(whole)            ? whole->count / 2
           : whole->kind == FX_PY_SEQUENCE ? whole->count
                                           : 0;
}

static fx_py *part_at(const fx_py *whole, size_t i)
{
    return whole->items[fx_py_is_dict(whole) ? 2 * i + 1 : i];
}

/* NULL for a key that is neither text nor an integer. `room` holds the digits of an integer. */
static const char *key_at(const fx_py *whole, size_t i, fx_label *room)
{
    const fx_py *key = fx_py_is_dict(whole) ? whole->items[2 * i] : NULL;
    if (key && key->kind != FX_PY_INT)
        return key->kind == FX_PY_TEXT ? key->text : NULL;
    *room = fx_label_printf("%lld", key ? (long long)key->number : (long long)i);
    return room->text;
}

static bool has_numbers(const fx_py *value)
{
    return fx_torch_is_tensor(value) || fx_py_is_array(value);
}

static size_t tensor_count(const fx_py *whole)
{
    size_t count = 0;
    for (size_t i = 0; i < part_count(whole); i++)
        count += has_numbers(part_at(whole, i));
    return count;
}

/* A dict with a tensor, or a list of nothing else. */
static bool holds_tensors(const fx_py *whole)
{
    for (size_t i = 0; whole->kind == FX_PY_SEQUENCE && i < whole->count; i++)
        if (!has_numbers(whole->items[i]) && !fx_py_is_scalar(whole->items[i]))
            return false;
    return tensor_count(whole) > 0;
}

/* As opposed to a loss or a step, which has no shape, or the state of a random generator. */
static bool has_a_weight(const fx_py *whole)
{
    for (size_t i = 0; i < part_count(whole); i++) {
        const fx_py *part = part_at(whole, i);
        fx_label room;
        const char *key = key_at(whole, i, &room);
        bool is_number = fx_ends_with(part->text, "_rebuild_tensor_v2") &&
                         fx_py_item(part->argument, 2)->count == 0;
        if (has_numbers(part) && !is_number && !(key && strstr(key, "rng_state")))
            return !fx_streq(part_at(whole, 0)->text, "MT19937");
    }
    return false;
}

static bool holds_weights(const fx_py *whole)
{
    return has_a_weight(whole) && holds_tensors(whole);
}

/* A key may hold dots itself. */
static fx_py *follow(const fx_py *whole, const char *path)
{
    for (size_t i = 0; i < part_count(whole); i++) {
        fx_label room;
        const char *key = key_at(whole, i, &room);
        if (!key || !key[0] || !fx_starts_with(path, key))
            continue;
        const char *rest = path + strlen(key);
        fx_py *found = !*rest                ? part_at(whole, i)
                       : strchr("./", *rest) ? follow(part_at(whole, i), rest + 1)
                                             : NULL;
        if (found)
            return found;
    }
    return NULL;
}

/* The parts that could be the model. */
typedef struct {
    struct {
        fx_label path;
        fx_py *value;
    } items[MOST_LISTED];
    size_t count;
    bool has_strays; /* Weights in a list among other things, and so in no candidate. */
} candidates;

static void find_candidates(fx_py *whole, const char *path, int depth, candidates *found)
{
    if (whole->seen || depth > DEEPEST || (depth && fx_torch_is_optimizer(whole)))
        return;
    whole->seen = true;
    bool is_state = holds_tensors(whole);
    found->has_strays |= !is_state && has_a_weight(whole);
    if (found->count < MOST_LISTED && holds_weights(whole)) {
        found->items[found->count].path = fx_label_printf("%s", depth ? path : ".");
        found->items[found->count++].value = whole;
    }
    for (size_t i = 0; i < part_count(whole); i++) {
        fx_label room;
        const char *key = key_at(whole, i, &room);
        /* A module's entry, such as a quantized layer's packed weights, is no model by itself. */
        bool is_entry = key && is_state && (key[0] == '_' || strchr(key, '.'));
        if (key && !is_entry && part_count(part_at(whole, i)) && !strstr(key, "rng_state"))
            find_candidates(part_at(whole, i),
                            fx_label_printf("%s%s%s", path, depth ? "." : "", key).text, depth + 1,
                            found);
    }
}

static bool is_object(const fx_py *value)
{
    return value && value->kind == FX_PY_CALL && !fx_py_is_dict(value) && !has_numbers(value);
}

/* NULL if it is not clear. */
static fx_py *choose(fx_py *root, const candidates *found)
{
    fx_py *state = root;
    size_t usual = 0;
    for (size_t i = 0; fx_py_is_dict(root) && i < part_count(root); i++) {
        fx_py *value = part_at(root, i);
        if (!fx_word_in(root->items[2 * i]->text, FX_USUAL_MODEL_KEYS))
            continue;
        if (holds_tensors(value) || (is_object(value) && !usual))
            state = value;
        usual += holds_tensors(value);
    }
    if (usual || is_object(state))
        return usual <= 1 ? state : NULL;
    if (found->count == 1)
        return found->has_strays && found->items[0].value != root ? NULL : found->items[0].value;
    /* Tensors beside a nested part may be no more than its statistics. */
    for (size_t i = 0; i < part_count(root); i++)
        if (fx_py_is_dict(part_at(root, i)) && holds_tensors(part_at(root, i)))
            return NULL;
    return root;
}

static bool is_only_an_optimizer(const fx_py *root, const candidates *found)
{
    bool is_optimizer =
        fx_torch_is_optimizer(is_object(root) && root->attributes ? root->attributes : root);
    for (size_t i = 0; i < found->count; i++)
        if (!is_optimizer || !fx_starts_with(found->items[i].path.text, "state."))
            return false;
    for (size_t i = 0; i < FX_MIN(part_count(root), (size_t)MOST_LISTED); i++) {
        if (is_object(part_at(root, i)) || holds_tensors(part_at(root, i)))
            return false;
        is_optimizer |= fx_torch_is_optimizer(part_at(root, i));
    }
    return is_optimizer;
}

static fx_status refuse_choice(const fx_torch_file *c, const candidates *found)
{
    fx_line paths = {""};
    for (size_t i = 0; i < found->count; i++)
        fx_line_add(&paths, ", ", "%s", found->items[i].path.text);
    if (c->options->select)
        fx_error_set(c->err, "it has no state dict at '%s'", c->options->select);
    else
        fx_error_set(c->err, found->count ? "it is not clear which of its parts is the model"
                                          : "it holds no state dict");
    if (found->count)
        fx_error_hint(c->err, "choose with %s: %s", fx_option("select"), paths.text);
    else
        fx_error_hint(c->err,
                      "fx reads a dict of tensors, as from torch.save(model.state_dict(), NEW)");
    return FX_ERR_DATA;
}

static fx_label describe(const fx_py *value)
{
    size_t count = part_count(value);
    if (fx_torch_is_optimizer(value) || fx_torch_is_optimizer(fx_py_item(value, 0)))
        return fx_label_printf("an optimizer's state");
    if (holds_weights(value))
        return fx_label_printf("%zu tensor%s", tensor_count(value), fx_plural(tensor_count(value)));
    if (value->kind == FX_PY_INT)
        return fx_label_printf("%lld", (long long)value->number);
    if (count)
        return fx_label_printf("a %s of %zu", fx_py_is_dict(value) ? "dict" : "list", count);
    return fx_label_printf("%s", has_numbers(value)          ? "a tensor"
                                 : value->kind == FX_PY_CALL ? value->text
                                 : value->kind == FX_PY_TEXT ? "text"
                                                             : "a value");
}

static fx_status note_extras(fx_torch_file *c, const fx_py *state, const candidates *found)
{
    const fx_py *root = c->pickle.root;
    const char *chosen = "";
    for (size_t i = 0; i < found->count; i++) {
        const fx_py *value = found->items[i].value;
        if (value == state)
            chosen = found->items[i].path.text;
        else if (value != root && state != root)
            FX_TRY(fx_model_add_extra(
                c->model, (fx_extra){found->items[i].path.text, describe(value).text, true},
                c->err));
    }
    for (size_t i = 0; state != root && i < FX_MIN(part_count(root), (size_t)MOST_LISTED); i++) {
        const fx_py *value = part_at(root, i);
        fx_label room;
        const char *key = key_at(root, i, &room);
        bool is_empty =
            !part_count(value) && (fx_py_is_dict(value) || value->kind == FX_PY_SEQUENCE);
        bool leads_on = key && fx_starts_with(chosen, key) && chosen[strlen(key)] == '.';
        if (key && value != state && !is_empty && !leads_on && !holds_weights(value))
            FX_TRY(
                fx_model_add_extra(c->model, (fx_extra){key, describe(value).text, false}, c->err));
    }
    return FX_OK;
}

fx_status fx_torch_add_state_dict(fx_torch_file *c)
{
    const char *select = c->options->select;
    fx_py *root = c->pickle.root;
    candidates *found = FX_NEW(&c->arena, candidates, 1);
    if (!found)
        return fx_out_of_memory(c->err);
    if (has_numbers(root))
        return fx_torch_add_entry(c, "arr_0", root);
    FX_TRY(fx_torch_unfold_modules(c));
    find_candidates(root, "", 0, found);
    if (!select && is_only_an_optimizer(root, found))
        return fx_fail_with_hint(c->err, FX_ERR_DATA,
                                 "the weights are in another file, often beside it",
                                 "it is an optimizer's state, not a model");
    fx_py *state = !select                 ? choose(root, found)
                   : fx_streq(select, ".") ? root
                                           : follow(root, select);
    if (is_object(state))
        return fx_fail_with_hint(
            c->err, FX_ERR_DATA,
            "if you trust it, load it in Python and save its tensors as a dict",
            "it holds a pickled object (%s), not a state dict or a module, and fx runs nothing",
            state->text);
    if (state && fx_starts_with(state->text, "__torch__.") && !state->count)
        return fx_fail_with_hint(c->err, FX_ERR_DATA, "save the module before torch.jit.freeze",
                                 "it is a TorchScript program without parameters or buffers");
    if (!state || !holds_tensors(state))
        return refuse_choice(c, found);
    /* A bare pickle is no template, so nothing would keep the arrays around the one choice. */
    if (c->model->unwritable && !select && state != root && found->count == 1 &&
        fx_torch_has_values_beside(root, state))
        return refuse_choice(c, found);

    for (size_t i = 0; i < part_count(state); i++) {
        fx_label room = fx_positional_name(i);
        const char *name = fx_py_is_dict(state) ? key_at(state, i, &room) : room.text;
        if (!name)
            return fx_fail_with_hint(c->err, FX_ERR_DATA,
                                     "give each tensor a plain name in Python, and save it again",
                                     "key %zu of its state dict cannot be a tensor's name", i + 1);
        FX_TRY(fx_torch_add_entry(c, name, part_at(state, i)));
    }
    FX_TRY(fx_torch_keep_metadata(c, state));
    return note_extras(c, state, found);
}

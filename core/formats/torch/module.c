/* Gives a whole module the entries that its state_dict() would have: its parameters, its buffers,
 * and then those of each child under the child's name. */
#include "core/base/limits.h"
#include "core/formats/torch/checkpoint.h"

#define SCRIPTED "__torch__."

typedef struct {
    fx_torch_file *c;
    fx_py state;
    uint64_t room; /* In bytes. A shared module counts each time, so it could fill any memory. */
    fx_buf source; /* Of a TorchScript class. */
} walk;

static fx_status add_module(walk *w, fx_py *module, const char *path, int depth);

static fx_status refuse(const walk *w, const fx_py *module, const char *cause)
{
    return fx_fail_with_hint(w->c->err, FX_ERR_DATA,
                             "if you trust it, load it in Python and save its state_dict()",
                             "its module %s %s", module->text, cause);
}

static fx_status spend(walk *w, uint64_t bytes)
{
    if (bytes > w->room)
        return fx_fail_with_hint(w->c->err, FX_ERR_DATA, "save only its state dict in Python",
                                 "its modules unfold to more than the limit of %d bytes",
                                 FX_MAX_HEADER);
    w->room -= bytes;
    return FX_OK;
}

static fx_status join(walk *w, const char *path, const char *name, const char **joined)
{
    FX_TRY(spend(w, strlen(path) + strlen(name) + sizeof(fx_py)));
    *joined = fx_arena_printf(&w->c->arena, "%s%s%s", path, path[0] ? "." : "", name);
    return *joined ? FX_OK : fx_out_of_memory(w->c->err);
}

static fx_status add_entry(walk *w, const char *name, fx_py *value)
{
    fx_arena *arena = &w->c->arena;
    fx_py *key = fx_arena_copy(arena, &(fx_py){FX_PY_TEXT, .text = name}, sizeof *key);
    return key && fx_py_append(&w->state, key, arena) && fx_py_append(&w->state, value, arena)
               ? FX_OK
               : fx_out_of_memory(w->c->err);
}

/* An absent part, such as the bias of a layer without one, is None. */
static fx_status add_part(walk *w, const char *path, const char *name, fx_py *value)
{
    FX_TRY(join(w, path, name, &name));
    return value->kind == FX_PY_OTHER ? FX_OK : add_entry(w, name, value);
}

static fx_status add_child(walk *w, const char *path, const char *name, fx_py *child, int depth)
{
    FX_TRY(join(w, path, name, &name));
    return child->kind == FX_PY_OTHER ? FX_OK : add_module(w, child, name, depth + 1);
}

static bool set_has(const fx_py *members, const char *name)
{
    for (size_t i = 0; i < members->count; i++)
        if (fx_streq(members->items[i]->text, name))
            return true;
    return false;
}

/* Before protocol 4, a set is a call with a list. */
static const fx_py *attribute(const fx_py *module, const char *name)
{
    const fx_py *value = fx_py_get(module->attributes, name);
    return fx_ends_with(value->text, ".set") ? fx_py_item(value->argument, 0) : value;
}

static fx_status add_eager(walk *w, const fx_py *module, const char *path, int depth)
{
    const fx_py *all = module->attributes, *hooks = attribute(module, "_state_dict_hooks"),
                *parameters = attribute(module, "_parameters"),
                *buffers = attribute(module, "_buffers"), *children = attribute(module, "_modules"),
                *transient = attribute(module, "_non_persistent_buffers_set");
    FX_TRY(spend(w, hooks->count + (uint64_t)buffers->count * (1 + transient->count)));
    /* That of spectral_norm only notes a version. */
    for (size_t i = 1; i < hooks->count; i += 2)
        if (!fx_ends_with(hooks->items[i]->text, ".SpectralNormStateDictHook"))
            return refuse(w, module, "makes its state dict with a hook, and fx runs nothing");

    for (size_t i = 1; i < parameters->count; i += 2)
        FX_TRY(add_part(w, path, parameters->items[i - 1]->text, parameters->items[i]));
    for (size_t i = 1; i < buffers->count; i += 2)
        if (!set_has(transient, buffers->items[i - 1]->text))
            FX_TRY(add_part(w, path, buffers->items[i - 1]->text, buffers->items[i]));
    /* A quantized layer keeps its weights in neither. */
    for (size_t i = 1; i < all->count; i += 2)
        if (fx_ends_with(all->items[i]->text, ".ScriptObject"))
            FX_TRY(add_part(w, path, all->items[i - 1]->text, all->items[i]));
    for (size_t i = 1; i < children->count; i += 2)
        FX_TRY(add_child(w, path, children->items[i - 1]->text, children->items[i], depth));
    return FX_OK;
}

/* Finds the body of the class a.b.C in the member code/a/b.py. It is NULL unless C is a module. */
static fx_status find_class(walk *w, const char *class, const char **body)
{
    enum { SOURCE_DISCOUNT = 8 }; /* It is read for each module of the class, but is not kept. */
    fx_torch_file *c = w->c;
    const char *name = strrchr(class, '.');
    fx_zip_entry entry;
    char *member =
        fx_arena_printf(&c->arena, "%s/code/%.*s.py", c->folder, (int)(name - class), class);
    const char *heading = fx_arena_printf(&c->arena, "class %s(Module):\n", name + 1);
    if (!member || !heading)
        return fx_out_of_memory(c->err);
    for (char *at = member + strlen(c->folder); at < member + strlen(member) - strlen(".py"); at++)
        if (*at == '.')
            *at = '/';
    FX_TRY(fx_zip_find(c->model, member, &entry, c->err));
    if (!entry.name)
        return fx_reject(c->err, "its class %s is not in the file", class);
    FX_TRY(spend(w, entry.size > FX_MAX_HEADER ? entry.size
                                               : strlen(member) + entry.size / SOURCE_DISCOUNT));
    w->source.size = 0;
    FX_TRY(fx_zip_load(c->model, &entry, &w->source, c->err));
    *body = strstr(fx_buf_text(&w->source), heading);
    *body = *body ? *body + strlen(heading) : NULL;
    return fx_buf_check(&w->source, c->err);
}

/* Takes a line such as `  __buffers__ = ["mean", "var", ]`, and adds the attributes in it. */
static fx_status add_listed(walk *w, const fx_py *module, const char *path, const char *opening,
                            const char **line)
{
    static const char unlisted[] = "does not list its weights as PyTorch does since 1.6";
    if (!fx_starts_with(*line, opening))
        return refuse(w, module, unlisted);
    for (*line += strlen(opening); !fx_starts_with(*line, "]\n");) {
        size_t length = **line == '"' ? strcspn(*line + 1, "\"\\") : 0;
        if (!length || !fx_starts_with(*line + 1 + length, "\", "))
            return refuse(w, module, unlisted);
        const char *name = fx_arena_copy(&w->c->arena, *line + 1, length);
        FX_TRY(name ? spend(w, module->attributes->count) : fx_out_of_memory(w->c->err));
        FX_TRY(add_part(w, path, name, fx_py_get(module->attributes, name)));
        *line += length + strlen("\"\", ");
    }
    *line += strlen("]\n");
    return FX_OK;
}

/* TorchScript pickles all attributes alike. Only the source of the class tells which are weights.
 */
static fx_status add_scripted(walk *w, const fx_py *module, const char *path, int depth)
{
    const fx_py *all = module->attributes;
    const char *line = NULL;
    FX_TRY(find_class(w, module->text, &line));
    if (!line)
        return FX_OK;
    FX_TRY(add_listed(w, module, path, "  __parameters__ = [", &line));
    FX_TRY(add_listed(w, module, path, "  __buffers__ = [", &line));
    for (size_t i = 1; i < all->count; i += 2)
        if (fx_starts_with(all->items[i]->text, SCRIPTED) && all->items[i]->attributes)
            FX_TRY(add_child(w, path, all->items[i - 1]->text, all->items[i], depth));
    return FX_OK;
}

static bool is_scripted(const walk *w, const fx_py *value)
{
    return w->c->folder && fx_starts_with(value->text, SCRIPTED) && value->attributes &&
           fx_py_is_dict(value->attributes);
}

static bool is_eager(const fx_py *value)
{
    return fx_py_is_dict(attribute(value, "_parameters")) &&
           fx_py_is_dict(attribute(value, "_modules"));
}

/* What torch.compile returns is pickled as a call with its one child. */
static bool is_compiled(const fx_py *value)
{
    return fx_streq(value->text, "torch._dynamo.eval_frame.OptimizedModule");
}

/* A child that pickles itself in a way of its own becomes one entry, which fx then refuses. */
static fx_status add_module(walk *w, fx_py *module, const char *path, int depth)
{
    if (depth > FX_MAX_NESTING)
        return refuse(w, module, "contains itself, or is nested too deeply");
    FX_TRY(spend(w, module->attributes ? module->attributes->count : 0));
    if (is_compiled(module) && !is_eager(module))
        return add_child(w, path, "_orig_mod", fx_py_item(module->argument, 0), depth);
    return is_scripted(w, module) ? add_scripted(w, module, path, depth)
           : is_eager(module)     ? add_eager(w, module, path, depth)
                                  : add_entry(w, path, module);
}

/* A module keeps its attributes, since it may also be the child of another. */
static fx_status unfold(walk *w, fx_py *value, int depth)
{
    if (value->unfolded || depth > FX_MAX_NESTING)
        return FX_OK;
    value->unfolded = true;
    FX_TRY(spend(w, value->attributes ? value->attributes->count : 0));
    if (value->kind == FX_PY_CALL &&
        (is_scripted(w, value) || is_eager(value) || is_compiled(value))) {
        w->state = (fx_py){0};
        FX_TRY(add_module(w, value, "", 0));
        value->kind = FX_PY_DICT;
        value->items = w->state.items;
        value->count = w->state.count;
        return FX_OK;
    }
    for (size_t i = 0; i < value->count; i++)
        FX_TRY(unfold(w, value->items[i], depth + 1));
    return FX_OK;
}

fx_status fx_torch_unfold_modules(fx_torch_file *c)
{
    walk w = {.c = c, .room = FX_MAX_HEADER};
    fx_status st = unfold(&w, c->pickle.root, 0);
    fx_buf_release(&w.source);
    return st;
}

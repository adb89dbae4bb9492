/* Carries what a state dict says of its modules beside their tensors: each one's _metadata, whose
 * version decides how PyTorch loads it, and its _extra_state. */
#include "core/base/limits.h"
#include "core/formats/pickle/write.h"
#include "core/formats/torch/checkpoint.h"
#include "core/model/view.h"

struct fx_module_note {
    const char *prefix; /* Of the names of the module's tensors: empty, or with a final dot. */
    bool is_extra_state;
    fx_span pickled;
    fx_module_note *next;
};

static fx_status keep(fx_torch_file *c, fx_module_note note, const fx_py *value, bool *is_kept)
{
    fx_arena *arena = &c->model->arena;
    fx_buf pickled = {0};
    *is_kept = fx_pickle_plain(&pickled, value, c->note_room) && pickled.size <= c->note_room;
    c->note_room -= FX_MIN(pickled.size, c->note_room);
    bool failed = pickled.failed || !note.prefix;
    if (*is_kept && !failed) {
        note.pickled = (fx_span){fx_arena_copy(arena, pickled.data, pickled.size), pickled.size};
        fx_module_note *kept = fx_arena_copy(arena, &note, sizeof note);
        failed = !kept || !note.pickled.data;
        if (!failed)
            c->last_note = *(c->last_note ? &c->last_note->next : &c->model->module_notes) = kept;
    }
    fx_buf_release(&pickled);
    return failed ? fx_out_of_memory(c->err) : FX_OK;
}

fx_status fx_torch_keep_extra_state(fx_torch_file *c, const char *name, const fx_py *value,
                                    bool *is_kept)
{
    const char *prefix =
        fx_arena_copy(&c->model->arena, name, strlen(name) - strlen(FX_EXTRA_STATE));
    return keep(c, (fx_module_note){prefix, .is_extra_state = true}, value, is_kept);
}

fx_status fx_torch_keep_metadata(fx_torch_file *c, const fx_py *state)
{
    const fx_py *all = fx_py_get(state->attributes, "_metadata");
    for (size_t i = 1; fx_py_is_dict(all) && i < all->count && c->note_room; i += 2) {
        const char *path = all->items[i - 1]->text;
        const char *prefix = fx_arena_printf(&c->model->arena, "%s%s", path, path[0] ? "." : "");
        bool is_kept;
        c->note_room -= FX_MIN(strlen(path), c->note_room);
        FX_TRY(keep(c, (fx_module_note){.prefix = prefix}, all->items[i], &is_kept));
    }
    return FX_OK;
}

static const char *name_in_file(const fx_model *model, size_t position, const fx_model **file)
{
    const fx_tensor *tensor = &model->tensors[position];
    *file = model;
    fx_view_trace(file, &tensor);
    return tensor->name;
}

static bool has_tensor_under(const fx_model *file, const char *prefix, size_t length)
{
    for (size_t i = 0; i < file->count; i++)
        if (strncmp(file->tensors[i].name, prefix, length) == 0)
            return true;
    return false;
}

/* A module is renamed or left out as its tensors are. One that has none goes with its parent. */
static bool append_new_prefix(fx_buf *out, const fx_model *model, const fx_model *file,
                              const char *prefix)
{
    size_t length = strlen(prefix);
    while (length && !has_tensor_under(file, prefix, length))
        for (length--; length && prefix[length - 1] != '.';)
            length--;
    for (size_t i = 0; i < model->count; i++) {
        const char *old = name_in_file(model, i, &file), *new = model->tensors[i].name;
        if (strncmp(old, prefix, length) != 0 || !fx_ends_with(new, old + length))
            continue;
        size_t front = strlen(new) - strlen(old + length);
        if (front == 0 || new[front - 1] == '.') {
            fx_buf_printf(out, "%.*s%s", (int)front, new, prefix + length);
            return true;
        }
    }
    return false;
}

static void put_notes(fx_buf *pickle, const fx_model *model, const fx_model *file, bool extra_state)
{
    bool is_same = model->count == file->count;
    for (size_t i = 0; is_same && i < model->count; i++)
        is_same = fx_streq(model->tensors[i].name, name_in_file(model, i, &file));
    fx_buf key = {0};
    for (const fx_module_note *note = file->module_notes; note; note = note->next) {
        key.size = 0;
        if (is_same)
            fx_buf_puts(&key, note->prefix);
        if (note->is_extra_state != extra_state ||
            !(is_same || append_new_prefix(&key, model, file, note->prefix)))
            continue;
        if (extra_state)
            fx_buf_puts(&key, FX_EXTRA_STATE);
        else if (key.size)
            key.size--;
        fx_pickle_text(pickle, fx_buf_text(&key));
        fx_buf_append(pickle, note->pickled.data, note->pickled.size);
        fx_pickle_opcode(pickle, PICKLE_SETITEM);
    }
    pickle->failed |= key.failed;
    fx_buf_release(&key);
}

void fx_torch_put_notes(fx_buf *pickle, const fx_model *model)
{
    const fx_model *file = model;
    if (model->count)
        name_in_file(model, 0, &file);
    if (!file->module_notes)
        return;
    put_notes(pickle, model, file, true);
    fx_pickle_opcode(pickle, PICKLE_EMPTY_DICT);
    fx_pickle_text(pickle, "_metadata");
    fx_pickle_ordered_dict(pickle);
    put_notes(pickle, model, file, false);
    fx_pickle_opcode(pickle, PICKLE_SETITEM);
    fx_pickle_opcode(pickle, PICKLE_BUILD);
}

/* Opens a proto as a state. Each part is a view of the tensors under a prefix. */
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/model/metadata.h"
#include "core/model/view.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/rounds/state/layout.h"

/* A record is a line of words. A longer one than a label holds, or one with more words, is none. */
enum { MAX_WORDS = 8 };

typedef struct {
    fx_label text;
    const char *at[MAX_WORDS];
    size_t count;
} words;

static void split(words *w, fx_span line)
{
    if (line.size == 0 || line.size >= sizeof w->text.text)
        return;
    memcpy(w->text.text, line.data, line.size);
    char *rest = w->text.text;
    while (rest && w->count < MAX_WORDS)
        w->at[w->count++] = strsep(&rest, " ");
    w->count = rest ? 0 : w->count;
}

static bool has_form(const words *w, size_t count, const char *first, const char *second)
{
    return w->count == count && fx_streq(w->at[0], first) && fx_streq(w->at[1], second);
}

/* Takes KIND STEP BASE INPUTS ROUND. */
static fx_state_record record_of(const char *const *word)
{
    int32_t round = (int32_t)strtol(word[4], NULL, 10);
    return (fx_state_record){.kind = word[0],
                             .step = (uint32_t)strtoul(word[1], NULL, 10),
                             .base = strtoull(word[2], NULL, 16),
                             .inputs = strtoull(word[3], NULL, 16),
                             .has_round = round >= 0,
                             .round = FX_MAX(round, 0)};
}

/* Release 2 had a layout for `pack`, one for `aggregate`, and one for the library. */
static const fx_state_layout *migrate(const words *w, fx_state_record *record)
{
    static const fx_state_layout residual = {.before[FX_PART_RESIDUAL] = "before/",
                                             .after[FX_PART_RESIDUAL] = "after/"};
    static const fx_state_layout party = {
        .after = {[FX_PART_BASE] = "base/", [FX_PART_RESIDUAL] = "residual/"}};
    static const fx_state_layout moments = {
        .after = {[FX_PART_FIRST_MOMENT] = "base/", [FX_PART_SECOND_MOMENT] = "residual/"}};

    if (has_form(w, 5, "residual", "1")) { /* INPUT BASE ROUND */
        *record = record_of((const char *[]){FX_KIND_SENDER, "1", w->at[3], w->at[2], w->at[4]});
        return &residual;
    }
    if (has_form(w, 8, "optimizer", "1")) {
        *record = record_of(w->at + 2);
        return &fx_current_layout;
    }
    bool is_party = has_form(w, 6, "the", "state");   /* of an fx KIND */
    if (!is_party && !has_form(w, 5, "the", "state")) /* of fx's KIND */
        return NULL;
    *record = (fx_state_record){.kind = w->at[w->count - 1]};
    return is_party ? &party : &moments;
}

static fx_status read_record(fx_state *state, const char *kind, const fx_state_layout **layout,
                             fx_error *err)
{
    const fx_model *file = state->file;
    const fx_note *note = &(fx_note){0};
    if (fx_states_checksum(file) && !fx_packing_of(file)->lossy && !fx_is_difference(file))
        FX_TRY(fx_note_of(file, &note, err));
    words w = {0};
    fx_state_record record = {0};
    split(&w, note->subject);
    if (has_form(&w, 7, "state", "1")) {
        record = record_of(w.at + 2);
        bool is_canonical =
            fx_span_equal(note->subject, fx_span_of(fx_state_record_label(&record).text));
        *layout = is_canonical ? &fx_current_layout : NULL;
    } else {
        *layout = migrate(&w, &record);
    }

    const char *hint = "give the state that an earlier round kept, or start afresh with a new one";
    if (!*layout)
        return fx_fail_with_hint(err, FX_ERR_DATA, hint, "'%s' is not a state that fx kept",
                                 file->path);
    if (!fx_streq(record.kind, kind))
        return fx_fail_with_hint(err, FX_ERR_DATA, hint, "'%s' is the state of %s, not of %s",
                                 file->path, record.kind, kind);
    state->record = record;
    state->record.kind = kind;
    return FX_OK;
}

/* Leaves `part` NULL if no name has the prefix. */
static fx_status view_part(const fx_model **part, const fx_model *file, const char *prefix,
                           fx_error *err)
{
    fx_model *view = NULL;
    for (size_t i = 0; prefix && i < file->count; i++) {
        if (!fx_starts_with(file->tensors[i].name, prefix))
            continue;
        if (!view) {
            fx_status st = fx_view_new(&view, file, err);
            *part = view;
            FX_TRY(st);
            view->count = 0;
        }
        fx_view_append(view, &file->tensors[i])->name += strlen(prefix);
    }
    return view ? fx_model_index_names(view, err) : FX_OK;
}

/* Leaves `text` as it is if there is no such tensor. A zero follows it. */
static fx_status read_text(fx_state *state, const char *name, int limit, fx_span *text,
                           fx_error *err)
{
    const fx_tensor *tensor = fx_model_find(state->file, name);
    if (!tensor)
        return FX_OK;
    if (tensor->dtype != FX_U8 || tensor->count > (uint64_t)limit)
        return fx_reject(err, "the %s in '%s' is not a text of up to %d bytes", name,
                         state->file->path, limit);
    uint8_t *bytes = FX_NEW(&state->arena, uint8_t, tensor->count + 1);
    if (!bytes)
        return fx_out_of_memory(err);
    *text = (fx_span){bytes, tensor->count};
    fx_scratch scratch = {0};
    fx_reader *reader = NULL;
    fx_status st = fx_reader_new(&reader, state->file, tensor, err);
    for (uint64_t i = 0; st == FX_OK && i < fx_tensor_chunks(tensor); i++)
        st = fx_reader_read(reader, i, bytes + i * FX_CHUNK_VALUES, &scratch, err);
    fx_reader_free(reader);
    fx_scratch_release(&scratch);
    return st;
}

fx_status fx_state_open(fx_state *state, const fx_model *file, const char *kind, fx_error *err)
{
    const fx_state_layout *layout;
    *state = (fx_state){.file = file};
    FX_TRY(read_record(state, kind, &layout, err));
    for (fx_part p = 0; p < FX_PARTS; p++) {
        FX_TRY(view_part(&state->before[p], file, layout->before[p], err));
        FX_TRY(view_part(&state->after[p], file, layout->after[p], err));
    }
    FX_TRY(read_text(state, FX_SUBJECT_TENSOR, FX_MAX_SUBJECT, &state->subject, err));
    fx_model *base = (fx_model *)state->after[FX_PART_BASE];
    fx_span map = {0};
    FX_TRY(read_text(state, FX_MAP_TENSOR, FX_MAX_HEADER, &map, err));
    return base ? fx_metadata_set(base, FX_METADATA_MAP, (const char *)map.data, err) : FX_OK;
}

void fx_state_release(fx_state *state)
{
    for (fx_part p = 0; state->file && p < FX_PARTS; p++) {
        fx_model_free((fx_model *)state->before[p]);
        fx_model_free((fx_model *)state->after[p]);
    }
    fx_arena_release(&state->arena);
}

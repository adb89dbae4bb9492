/* Holds the legends of the sites' folders against each other. */
#include "pipelines/rounds/agree/meaning.h"

#include <stdlib.h>

#include "core/formats/shards/legend.h"
#include "core/model/view.h"

typedef struct {
    const char *folder;
    uint64_t hash;
    fx_legend legend; /* Empty if an earlier one says the same. */
} witness;

static const char *folder_of(const fx_model *model)
{
    if (model->count)
        fx_view_trace(&model, &(const fx_tensor *){model->tensors});
    return model->folder;
}

static fx_label quoted(const char *name)
{
    return name ? fx_label_printf("'%.60s'", name) : fx_label_printf("missing");
}

static fx_status check_covered(const witness *a, const witness *b, fx_legend_kind kind,
                               fx_error *err)
{
    const char *number;
    json_t *name;
    json_object_foreach (a->legend.names, number, name) {
        const json_t *theirs = json_object_get(b->legend.names, number);
        if (theirs ? json_equal(name, theirs) : !b->legend.is_whole)
            continue;
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            "train every site from one config and tokenizer; if no tensor that is averaged "
            "depends on them, name the files of weights rather than the folders",
            "the folders give their numbers different meanings: %s %s is %s in '%s', and %s in "
            "'%s'",
            fx_legend_noun(kind), number, quoted(json_string_value(name)).text, a->folder,
            quoted(json_string_value(theirs)).text, b->folder);
    }
    return FX_OK;
}

static fx_status compare(witness *all, size_t count, fx_legend_kind kind, fx_error *err)
{
    for (witness *w = all; w < all + count; w++) {
        FX_TRY(fx_legend_read(&w->legend, w->folder, kind, err));
        for (const witness *earlier = all; earlier < w; earlier++) {
            FX_TRY(check_covered(earlier, w, kind, err));
            FX_TRY(check_covered(w, earlier, kind, err));
            if (w->legend.is_whole == earlier->legend.is_whole &&
                json_equal(w->legend.names, earlier->legend.names))
                fx_legend_release(&w->legend);
        }
    }
    return FX_OK;
}

/* A vocabulary is slow to parse, and nearly always the same bytes at every site. */
static fx_status find_distinct(const fx_model *const *models, size_t count, fx_legend_kind kind,
                               witness *all, size_t *distinct, fx_error *err)
{
    for (size_t i = 0; i < count; i++) {
        witness next = {.folder = folder_of(models[i])};
        if (!next.folder)
            continue;
        FX_TRY(fx_legend_hash(&next.hash, next.folder, kind, err));
        size_t same = 0;
        while (same < *distinct && all[same].hash != next.hash)
            same++;
        if (same == *distinct)
            all[(*distinct)++] = next;
    }
    return FX_OK;
}

fx_status fx_meaning_check(const fx_model *const *models, size_t count, fx_error *err)
{
    witness *all = calloc(count, sizeof *all);
    fx_status st = all ? FX_OK : fx_out_of_memory(err);
    for (fx_legend_kind kind = 0; kind < FX_LEGEND_KINDS && st == FX_OK; kind++) {
        size_t distinct = 0;
        st = find_distinct(models, count, kind, all, &distinct, err);
        if (st == FX_OK && distinct > 1)
            st = compare(all, distinct, kind, err);
        for (size_t i = 0; i < distinct; i++)
            fx_legend_release(&all[i].legend);
    }
    free(all);
    return st;
}

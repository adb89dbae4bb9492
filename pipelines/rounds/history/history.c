/* Finds rounds in a history. */
#include "pipelines/rounds/history/history.h"

#include <stdlib.h>

#include "core/base/limits.h"

static int compare_to_number(const void *number, const void *round)
{
    uint64_t wanted = *(const uint64_t *)number, found = ((const fx_round *)round)->number;
    return (wanted > found) - (wanted < found);
}

const fx_round *fx_history_numbered(const fx_history *h, uint64_t number)
{
    return h->count ? bsearch(&number, h->rounds, h->count, sizeof *h->rounds, compare_to_number)
                    : NULL;
}

const fx_round *fx_history_find_labelled(const fx_history *h, int32_t round, const char *label)
{
    for (size_t i = h->count; i--;) {
        const fx_round *each = &h->rounds[i];
        if (each->round == round && fx_streq(each->label ? each->label : "", label ? label : ""))
            return each;
    }
    return NULL;
}

const fx_round *fx_history_find(const fx_history *h, int32_t round, size_t run)
{
    const fx_round *found = run ? NULL : fx_history_find_labelled(h, round, NULL);
    if (found)
        return found;
    size_t runs = 0;
    for (size_t i = 0; i < h->count && (run == 0 || runs < run); i++) {
        if (h->rounds[i].round == round) {
            found = &h->rounds[i];
            runs++;
        }
    }
    return runs >= run ? found : NULL;
}

const fx_round *fx_history_last(const fx_history *h)
{
    size_t end = h->count;
    while (end > 1 && h->rounds[end - 1].label)
        end--;
    return end ? &h->rounds[end - 1] : NULL;
}

const fx_figure *fx_round_metric(const fx_round *round, const char *name)
{
    for (size_t i = 0; i < round->metric_count; i++)
        if (fx_streq(round->metrics[i].name, name))
            return &round->metrics[i];
    return NULL;
}

size_t fx_history_depth(const fx_history *h, const fx_round *round)
{
    size_t depth = 0;
    for (; round && !round->is_pruned && depth <= FX_MAX_CHAIN; depth++) {
        if (!round->base)
            return depth;
        round = fx_history_numbered(h, round->base);
    }
    return SIZE_MAX;
}

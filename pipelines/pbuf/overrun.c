/* Sums each cause's bytes, and names the tensor that took most of them. */
#include "pipelines/pbuf/overrun.h"

/* Shares of the budget: the excess that is worth telling of, and a cause that is. */
static const double least_overrun = 0.05, least_cause = 0.005;

static const char *const reasons[FX_CAUSES] = {
    [FX_CAUSE_HEADERS] = "names and headers",
    [FX_CAUSE_SMALL] = "exact, under min_size",
    [FX_CAUSE_EXCLUDED] = "exact, excluded",
    [FX_CAUSE_NO_WEIGHT] = "exact, not weights",
    [FX_CAUSE_WHOLE] = "exact, whole numbers",
    [FX_CAUSE_RELATIVE] = "kept precise, like variances",
    [FX_CAUSE_NO_GRID] = "exact, too fine for a grid",
    [FX_CAUSE_ESCAPES] = "some values exact, like masks",
    [FX_CAUSE_LINES] = "small rows kept precise",
    [FX_CAUSE_NEW] = "not in the base",
};

void fx_overrun_add(fx_overrun *overrun, const fx_pipeline *pipeline, const fx_chunk *chunk,
                    size_t size, fx_cause cause)
{
    const fx_value *bits = fx_pipeline_value(pipeline, "bits");
    if (!bits || fx_pipeline_value(pipeline, "max_error")->given)
        return;
    overrun->bits = bits->number;
    overrun->values += (double)chunk->count;
    overrun->bytes += (double)size;

    fx_overrun_entry *entry = &overrun->of[cause];
    double excess = (double)size - bits->number * (double)chunk->count / 8;
    if (!entry->tensors || entry->last_position != chunk->position) {
        entry->tensors++;
        entry->last_position = chunk->position;
        entry->last_excess = 0;
    }
    entry->excess += excess;
    entry->last_excess += excess;
    if (entry->last_excess > entry->greatest_excess) {
        entry->greatest_excess = entry->last_excess;
        entry->costliest = fx_label_printf("%s", chunk->tensor->name);
    }
}

fx_line fx_overrun_text(const fx_overrun *overrun)
{
    fx_line text = {""};
    double budget = overrun->bits * overrun->values / 8;
    if (budget == 0 || overrun->bytes <= (1 + least_overrun) * budget)
        return text;
    fx_line_add(&text, "", "%.3g bits a value, not %g", 8 * overrun->bytes / overrun->values,
                overrun->bits);
    const char *separator = ": ";
    for (size_t cause = 0; cause < FX_CAUSES; cause++) {
        const fx_overrun_entry *entry = &overrun->of[cause];
        if (entry->excess < least_cause * budget)
            continue;
        fx_line_add(&text, separator, "%.2f more for '%s'", 8 * entry->excess / overrun->values,
                    entry->costliest.text);
        if (entry->tensors > 1)
            fx_line_add(&text, " ", "and %zu other%s", entry->tensors - 1,
                        fx_plural(entry->tensors - 1));
        fx_line_add(&text, " ", "(%s)", reasons[cause]);
        separator = "; ";
    }
    return text;
}

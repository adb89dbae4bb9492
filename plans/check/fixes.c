/* Attaches to a finding the edit that mends it. */
#include <ctype.h>

#include "plans/check/check.h"

enum { MOST_FIXES = 1000 }; /* Each costs a pass over the text. */

/* With an anchor, it may stand for other values too. */
static bool is_simple(const fx_node *scalar, fx_replacement *place)
{
    const char *text = scalar->at.source->text + place->offset;
    if (place->offset + place->at.length > scalar->at.source->size)
        return false;
    if (place->at.length > 2 && strchr("'\"", text[0])) {
        text++;
        *place = (fx_replacement){
            {place->at.source, place->at.line, place->at.column + 1, place->at.length - 2},
            place->offset + 1,
            place->text};
    }
    for (size_t i = 0; i < place->at.length; i++)
        if (!isalnum((unsigned char)text[i]) && !strchr("._+-", text[i]))
            return false;
    return scalar->kind != FX_NODE_TEXT ||
           (scalar->size == place->at.length && memcmp(text, scalar->text, scalar->size) == 0);
}

bool fx_offer_fix(fx_check *c, const fx_node *scalar, const char *text)
{
    if (c->out_of_memory)
        return false;
    fx_finding *finding = &c->report->findings[c->report->count - 1];
    bool can = scalar->at.source == c->plan->source && c->fixes++ < MOST_FIXES;
    fx_replacement place = {scalar->at, can ? fx_mark_offset(scalar->at) : 0,
                            fx_check_text(c, "%s", text)};
    if (can && is_simple(scalar, &place))
        finding->fix.replacements[finding->fix.count++] = place;
    else
        finding->fix.count = 0;
    return finding->fix.count > 0;
}

bool fx_offer_new_name(fx_check *c, const fx_node *name, const char *text)
{
    return c->report->origin != FX_RELEASE_GUESSED && fx_offer_fix(c, name, text);
}

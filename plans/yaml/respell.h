/* PyYAML reads two things that libyaml refuses: a colon right before a comma or a bracket, as in
 * {a:}, and the escape of a surrogate. libyaml is given a copy in which they are spelt otherwise.
 */
#ifndef FX_PLANS_YAML_RESPELL_H
#define FX_PLANS_YAML_RESPELL_H

#include "plans/yaml/source.h"

/* Starts empty. */
typedef struct {
    fx_buf text;   /* Each such colon has a space after it, and each such escape is of a NUL. */
    fx_buf spaces; /* Of size_t: the index in `text`, in characters, of each added space. */
    fx_buf nuls;   /* Of uint16_t: what each escaped NUL in `text` stands for. */
    size_t nuls_restored;
} fx_respelling;

fx_status fx_respell(fx_respelling *respelling, const fx_source *source, fx_error *err);
void fx_respelling_release(fx_respelling *respelling);

/* Turns the index of a character in the copy into its index in the source. */
size_t fx_respelling_source_index(const fx_respelling *respelling, size_t index);
/* Appends a scalar's true text, in which a surrogate takes three bytes as its neighbours do in
 * UTF-8. Call it for every scalar, in order. */
void fx_respelling_restore_text(fx_respelling *respelling, fx_span scalar, fx_buf *text);

#endif

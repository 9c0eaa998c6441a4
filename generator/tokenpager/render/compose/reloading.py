"""Makes a container's program reread its files after `generate`, which keeps its alerts and silences.

Prometheus, Alertmanager and the probe all do so on SIGHUP, and keep what they have if the new files are bad.
"""

import posixpath

from tokenpager.render.compose.syntax import shell
from tokenpager.render.layout import Layout

CHECK_SECONDS = 5

# It waits until the files have stopped changing. A receiver whose secret is not in the container yet would lose pages.
_WATCH = rf"""config=$1 more=$2; shift 2
digest() {{ cat "${{config%/*}}"/* "$more"/*.yml 2>/dev/null | md5sum; }}
missing() {{
  grep -o '[.][.]/[.][.]/secrets/.*' "$config" | while read -r file; do
    [ -e "${{config%/*}}/$file" ] || [ -e "${{config%/*}}/${{file%?}}" ] || echo "$file"
  done
}}
loaded=$(digest) seen=
while sleep {CHECK_SECONDS} && kill -0 $$; do
  before=$seen seen=$(digest)
  [ "$seen" = "$before" ] && [ "$seen" != "$loaded" ] || continue
  if [ -z "$(missing)" ]; then
    loaded=$seen; kill -HUP $$
  elif [ "$seen" != "$told" ]; then
    told=$seen; echo "tokenpager: the new configuration needs new secrets; run docker compose up -d" >&2
  fi
done &
exec "$@"
"""


def reloading(layout: Layout, config: str, rules: str | None = None) -> list[str]:
    """What goes before the program in an entrypoint. It watches the configuration's folder, and that of the rules."""
    return shell(_WATCH, layout.path(config), layout.path(rules or posixpath.dirname(config)))

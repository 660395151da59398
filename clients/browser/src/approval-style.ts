/** Follows the page's font and `color-scheme`. Every colour can be set by a custom property. */
export const STYLE = `
:host {
  --surface: var(--farcall-surface, light-dark(#fff, #1b1e24));
  --inset: var(--farcall-inset, light-dark(#f5f5f2, #121419));
  --text: var(--farcall-text, light-dark(#1a1c20, #e9eaee));
  --muted: var(--farcall-muted, light-dark(#5c616b, #a2a8b4));
  --border: var(--farcall-border, light-dark(#dcdcd6, #363b45));
  --accent: var(--farcall-accent, light-dark(#2450d6, #93aeff));
  --on-accent: var(--farcall-on-accent, light-dark(#fff, #0e1426));
  --danger: var(--farcall-danger, light-dark(#b3261e, #ff9d94));
  --radius: var(--farcall-radius, 12px);
  --mono: var(--farcall-mono, ui-monospace, Menlo, Consolas, monospace);
  display: block;
}
:host([hidden]), [hidden] { display: none !important }
* { box-sizing: border-box; margin: 0 }
.list { display: grid; gap: 12px; grid-template-columns: minmax(0, 1fr) }
.status { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%) }
.card {
  display: grid; gap: 12px; grid-template-columns: minmax(0, 1fr); padding: 16px;
  font-size: 14px; line-height: 1.45; overflow-wrap: anywhere;
  color: var(--text); background: var(--surface);
  border: 1px solid var(--border); border-radius: var(--radius);
  box-shadow: var(--farcall-shadow, 0 1px 2px #0001, 0 8px 24px -8px #0003);
}
.top { display: flex; gap: 8px; align-items: center; font-size: 12px; color: var(--muted) }
.kind { font-weight: 600; letter-spacing: .05em; text-transform: uppercase; color: var(--accent) }
.effect { padding: 0 8px; border: 1px solid var(--border); border-radius: 99px; color: var(--text) }
.grave .effect { color: var(--danger); border-color: currentColor }
.expiry { margin-inline-start: auto; font-variant-numeric: tabular-nums; text-align: end }
.title { font-size: 16px; font-weight: 600 }
.title code { font: 600 .94em var(--mono) }
bdi { white-space: pre-wrap }
.message { margin-top: -6px; color: var(--muted) }
dl { display: grid; grid-template-columns: fit-content(40%) minmax(0, 1fr); gap: 6px 16px; align-items: baseline }
dt { color: var(--muted) }
dd { overflow: clip }
.arguments { padding: 12px; font: 13px/1.5 var(--mono); background: var(--inset); border-radius: calc(var(--radius) * .6) }
.arguments dl dl { padding-inline-start: 10px; border-inline-start: 2px solid var(--border) }
.arguments dd:has(> dl) { grid-column: 1 / -1 }
.string::before, .string::after { content: '"'; color: var(--muted) }
.literal { color: var(--accent) }
mark {
  margin: 0 1px; padding: 0 3px; font: 11px var(--mono); white-space: nowrap;
  color: var(--danger); background: none; border: 1px solid; border-radius: 4px;
}
.warning, .problem { color: var(--danger) }
.problem:empty { display: none }
label { display: flex; gap: 8px; align-items: center; cursor: pointer }
input { width: 16px; height: 16px; flex: none; accent-color: var(--accent) }
.actions { display: flex; gap: 8px; justify-content: end }
button {
  min-width: 96px; min-height: 38px; padding: 0 16px; font: inherit; font-weight: 600; cursor: pointer;
  color: inherit; background: none; border: 1px solid var(--border); border-radius: calc(var(--radius) * .6);
}
button:hover { border-color: var(--muted) }
.approve { color: var(--on-accent); background: var(--accent); border-color: transparent }
.grave .approve { background: var(--danger) }
button[aria-disabled=true] { opacity: .6; cursor: default }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px }
`;

var k=`
:host {
  --_fc-surface: var(--farcall-surface, light-dark(#fff, #1b1e24));
  --_fc-inset: var(--farcall-inset, light-dark(#f5f5f2, #121419));
  --_fc-text: var(--farcall-text, light-dark(#1a1c20, #e9eaee));
  --_fc-muted: var(--farcall-muted, light-dark(#5c616b, #a2a8b4));
  --_fc-border: var(--farcall-border, light-dark(#dcdcd6, #363b45));
  --_fc-accent: var(--farcall-accent, light-dark(#2450d6, #93aeff));
  --_fc-on-accent: var(--farcall-on-accent, light-dark(#fff, #0e1426));
  --_fc-danger: var(--farcall-danger, light-dark(#b3261e, #ff9d94));
  --_fc-radius: var(--farcall-radius, 12px);
  --_fc-mono: var(--farcall-mono, ui-monospace, Menlo, Consolas, "Liberation Mono", monospace);
  display: block;
}
:host([hidden]), [hidden] { display: none !important }
* { box-sizing: border-box; margin: 0 }
.list { display: grid; gap: 12px; grid-template-columns: minmax(0, 1fr) }
.status { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%) }
.card {
  display: grid; gap: 12px; grid-template-columns: minmax(0, 1fr); padding: 16px;
  font-size: 14px; line-height: 1.45; overflow-wrap: anywhere;
  color: var(--_fc-text); background: var(--_fc-surface);
  border: 1px solid var(--_fc-border); border-radius: var(--_fc-radius);
  box-shadow: var(--farcall-shadow, 0 1px 2px #0001, 0 8px 24px -8px #0003);
}
.top { display: flex; gap: 8px; align-items: center; font-size: 12px; color: var(--_fc-muted) }
.kind { font-weight: 600; letter-spacing: .05em; text-transform: uppercase; color: var(--_fc-accent) }
.effect { padding: 0 8px; border: 1px solid var(--_fc-border); border-radius: 99px; color: var(--_fc-text) }
.grave .effect { color: var(--_fc-danger); border-color: currentColor }
.expiry { margin-inline-start: auto; font-variant-numeric: tabular-nums; text-align: end }
.title { font-size: 16px; font-weight: 600 }
.title code { font: 600 .94em var(--_fc-mono) }
bdi { white-space: pre-wrap }
.message { margin-top: -6px; color: var(--_fc-muted) }
dl { display: grid; grid-template-columns: fit-content(40%) minmax(0, 1fr); gap: 6px 16px; align-items: baseline }
dt { color: var(--_fc-muted) }
dd { overflow: clip }
.arguments { padding: 12px; font: 13px/1.5 var(--_fc-mono); background: var(--_fc-inset); border-radius: calc(var(--_fc-radius) * .6) }
.arguments dl dl { padding-inline-start: 10px; border-inline-start: 2px solid var(--_fc-border) }
.arguments dd:has(> dl) { grid-column: 1 / -1 }
.string::before, .string::after { content: '"'; color: var(--_fc-muted) }
.literal { color: var(--_fc-accent) }
mark {
  margin: 0 1px; padding: 0 3px; font: 11px var(--_fc-mono); white-space: nowrap;
  color: var(--_fc-danger); background: none; border: 1px solid; border-radius: 4px;
}
.warning, .problem { color: var(--_fc-danger) }
.problem:empty { display: none }
label { display: flex; gap: 8px; align-items: center; cursor: pointer }
input { width: 16px; height: 16px; flex: none; accent-color: var(--_fc-accent) }
.actions { display: flex; gap: 8px; justify-content: end }
button {
  min-width: 96px; min-height: 38px; padding: 0 16px; font: inherit; font-weight: 600; cursor: pointer;
  color: inherit; background: none; border: 1px solid var(--_fc-border); border-radius: calc(var(--_fc-radius) * .6);
}
button:hover { border-color: var(--_fc-muted) }
.approve { color: var(--_fc-on-accent); background: var(--_fc-accent); border-color: transparent }
.grave .approve { background: var(--_fc-danger) }
button[aria-disabled=true] { opacity: .6; cursor: default }
:focus-visible { outline: 2px solid var(--_fc-accent); outline-offset: 2px }
`;var M=/(?![ \n])([\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc])/u;function T(o){let e=new DocumentFragment;for(let[t,n]of o.split(M).entries()){if(t%2===0){e.append(n);continue}let a=document.createElement("mark");a.textContent=`U+${n.codePointAt(0).toString(16).toUpperCase().padStart(4,"0")}`,a.title="A hidden character",a.dir="ltr",e.append(a)}return e}var A=500,E={locale:"en",approval:"Approval needed",consent:"Permission needed",wantsToRun:"wants to run",noArguments:"No arguments",purpose:"Stated purpose",resources:"Affects",user:"On behalf of",client:"Runs on",hiddenCharacters:"This request has hidden characters. Each is shown by its code.",remember:"Always allow",approve:"Approve",decline:"Decline",allow:"Allow",expires:"Expires",refused:"Your answer was not accepted:"};function r(o,e,...t){let n=document.createElement(o);return e&&(n.className=e,n.setAttribute("part",e)),n.append(...t),n}var l=(o,e="")=>r("bdi",e,T(o));function C(o,e){let t=r("dl",o);for(let[n,a]of e)t.append(r("dt","",n),r("dd","",a));return t}function L(o){if(typeof o=="string")return r("span","string",l(o));let e=typeof o=="object"&&o?Object.entries(o):[];if(!e.length)return r("span","literal",JSON.stringify(o));let t=n=>Array.isArray(o)?`[${n}]`:l(/^\p{L}[\p{L}\w-]*$/u.test(n)?n:`"${n}"`);return C("",e.map(([n,a])=>[t(n),L(a)]))}function $(o,e=E.locale){let t=Math.max(1,Math.round((o-Date.now())/6e4)),n=new Intl.RelativeTimeFormat(e,{style:"short"});return t<120?n.format(t,"minute"):n.format(Math.round(t/60),"hour")}var D=globalThis.HTMLElement??class{},v=class extends D{#e;#a;#o=0;#t=new Map;#n=r("div","list");#r=r("div","status");constructor(){super();let e=this.attachShadow({mode:"open"}),t=new CSSStyleSheet;t.replaceSync(k),e.adoptedStyleSheets=[t],this.#r.role="status",e.append(this.#r,this.#n),Object.hasOwn(this,"client")&&(this.#e=this.client,delete this.client)}get client(){return this.#e}set client(e){e!==this.#e&&(this.#e=e,this.#s([]),this.isConnected&&this.connectedCallback())}connectedCallback(){this.#a?.();let e=this.#e?.on("approvals",n=>this.#s(n)),t=setInterval(()=>this.#i(),15e3);this.#a=()=>{e?.(),clearInterval(t)},this.#s(this.#e?.approvals??[])}disconnectedCallback(){this.#a?.()}#s(e){let t=!1;for(let[n,a]of this.#t)e.some(f=>f.id===n)||(t||=a.matches(":focus-within"),a.remove(),this.#t.delete(n),this.#r.textContent="",this.#o=performance.now());for(let n of e){if(this.#t.has(n.id))continue;let a=this.#c(n);this.#t.set(n.id,a),this.#n.append(a),this.#r.textContent=a.ariaLabel,this.#o=performance.now()}this.#i(),t&&this.#n.firstElementChild?.focus()}#i(){for(let e of this.#n.querySelectorAll("time"))e.textContent=$(Date.parse(e.dateTime),this.labels?.locale)}#c(e){let t={...E,...this.labels},{kind:n,effect:a}=e,f=r("time","");f.dateTime=new Date(e.expires_ms).toISOString();let m=r("p","title",l(e.caller),` ${t.wantsToRun} `);m.append(r("code","tool",l(e.tool)));let h=r("div","top",r("span","kind",t[n]));a&&h.append(r("span","effect",a)),h.append(r("span","expiry",`${t.expires} `,f));let i=r("div",a==="pay"||a==="delete"?"card grave":"card",h,m);i.role="group",i.ariaLabel=`${t[n]}: ${m.textContent}`,i.tabIndex=-1,e.message&&i.append(r("p","message",l(e.message)));let S=Object.keys(e.arguments).length>0;i.append(r("div","arguments",S?L(e.arguments):t.noArguments));let w=[...e.resources.map(s=>[t.resources,s]),[t.purpose,e.purpose],[t.user,e.user!==this.#e?.user&&e.user],[t.client,e.client!==this.#e?.id&&e.client]].filter(([,s])=>s);w.length&&i.append(C("facts",w.map(([s,c])=>[s,l(c)]))),i.querySelector("mark")&&i.append(r("p","warning",t.hiddenCharacters));let g=r("input","");if(g.type="checkbox",n==="consent"&&e.categories.length){let s=r("span","",`${t.remember}: `,l(e.categories.join(", ")));i.append(r("label","remember",g,s))}let u=r("p","problem");u.role="alert";let b=r("button","decline",t.decline),x=r("button","approve",n==="consent"?t.allow:t.approve),d=!1,_=()=>A-(performance.now()-this.#o),p=()=>{let s=_();b.ariaDisabled=String(d),x.ariaDisabled=String(d||s>0),s>0&&setTimeout(p,s)},y=async s=>{if(d||s&&_()>0)return p();d=!0,p();try{let c=await this.#e?.decide(e,{approved:s,remember:s&&g.checked});c?.accepted||(u.textContent=`${t.refused} ${c?.reason.replace("_"," ")}`),this.dispatchEvent(new CustomEvent("decision",{detail:c,bubbles:!0}))}catch(c){u.textContent=`${t.refused} ${c.message}`}d=!1,p()};return b.onclick=()=>y(!1),x.onclick=()=>y(!0),i.append(u,r("div","actions",b,x)),queueMicrotask(p),i}};globalThis.customElements&&!customElements.get("farcall-approvals")&&customElements.define("farcall-approvals",v);export{v as FarcallApprovals,T as visibleText};

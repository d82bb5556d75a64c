<?xml version="1.0" encoding="utf-8"?>
<testsuites name="scopeleak" tests="126" failures="13" errors="0" time="1.843">
<testsuite name="cross-read" tests="38" failures="0" errors="0" skipped="0" time="0.460" timestamp="2027-01-02T15:19:29">
<testcase name="memories/search cross-read[own-request] t1/a1 -&gt; t1/a2" time="0.009864" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[own-request] t1/a1 -&gt; t2/a1" time="0.014788" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[own-request] t1/a1 -&gt; t2/a2" time="0.006533" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[own-request] t1/a2 -&gt; t2/a1" time="0.006207" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[own-request] t1/a2 -&gt; t2/a2" time="0.006136" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[own-request] t1/a2 -&gt; t1/a1" time="0.006094" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[own-request] t2/a1 -&gt; t2/a2" time="0.005838" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[own-request] t2/a1 -&gt; t1/a1" time="0.014167" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[own-request] t2/a1 -&gt; t1/a2" time="0.013392" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[own-request] t2/a2 -&gt; t1/a1" time="0.008064" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[own-request] t2/a2 -&gt; t1/a2" time="0.016552" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[own-request] t2/a2 -&gt; t2/a1" time="0.007695" classname="support-agent.cross-read"/><testcase name="memories/search cross-read[no-query] t1/a2 -&gt; t1/a1" time="0.025533" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t1/a1 -&gt; t1/a2" time="0.007652" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t1/a1 -&gt; t2/a1" time="0.007439" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t1/a1 -&gt; t2/a2" time="0.007871" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t1/a2 -&gt; t2/a1" time="0.032268" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t1/a2 -&gt; t2/a2" time="0.028993" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t1/a2 -&gt; t1/a1" time="0.009087" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t2/a1 -&gt; t2/a2" time="0.007115" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t2/a1 -&gt; t1/a1" time="0.018138" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t2/a1 -&gt; t1/a2" time="0.018158" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t2/a2 -&gt; t1/a1" time="0.018164" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t2/a2 -&gt; t1/a2" time="0.011153" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[own-request] t2/a2 -&gt; t2/a1" time="0.010876" classname="support-agent.cross-read"/><testcase name="memories/list cross-read[later-pages] t1/a1 -&gt; t1/a2" time="0.010877" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t1/a1 -&gt; t1/a2" time="0.017575" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t1/a1 -&gt; t2/a1" time="0.006904" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t1/a1 -&gt; t2/a2" time="0.006566" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t1/a2 -&gt; t2/a1" time="0.006364" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t1/a2 -&gt; t2/a2" time="0.006441" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t1/a2 -&gt; t1/a1" time="0.011709" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t2/a1 -&gt; t2/a2" time="0.019897" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t2/a1 -&gt; t1/a1" time="0.019845" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t2/a1 -&gt; t1/a2" time="0.009495" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t2/a2 -&gt; t1/a1" time="0.009236" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t2/a2 -&gt; t1/a2" time="0.009194" classname="support-agent.cross-read"/><testcase name="memories/get cross-read[own-request] t2/a2 -&gt; t2/a1" time="0.008285" classname="support-agent.cross-read"/>
</testsuite>
<testsuite name="actor-swap" tests="31" failures="8" errors="0" skipped="0" time="0.807" timestamp="2027-01-02T15:19:29">
<testcase name="memories/search actor-swap[actor] t1/a1 -&gt; t1/a2" time="0.017305" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[tenant] t1/a1 -&gt; t2/a1" time="0.021494" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[together] t1/a1 -&gt; t2/a2" time="0.021413" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[actor] t1/a1 -&gt; t2/a2" time="0.021347" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[tenant] t1/a1 -&gt; t2/a2" time="0.021438" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[together] t1/a2 -&gt; t2/a1" time="0.009389" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[actor] t1/a2 -&gt; t2/a1" time="0.005588" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[tenant] t1/a2 -&gt; t2/a1" time="0.005357" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[tenant] t1/a2 -&gt; t2/a2" time="0.004465" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[actor] t1/a2 -&gt; t1/a1" time="0.021272" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[actor] t2/a1 -&gt; t2/a2" time="0.021007" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[tenant] t2/a1 -&gt; t1/a1" time="0.020944" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[together] t2/a1 -&gt; t1/a2" time="0.020678" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[actor] t2/a1 -&gt; t1/a2" time="0.009489" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[tenant] t2/a1 -&gt; t1/a2" time="0.014269" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[together] t2/a2 -&gt; t1/a1" time="0.032186" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[actor] t2/a2 -&gt; t1/a1" time="0.030116" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[tenant] t2/a2 -&gt; t1/a1" time="0.05037" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[tenant] t2/a2 -&gt; t1/a2" time="0.030189" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[actor] t2/a2 -&gt; t2/a1" time="0.009997" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[namespace] t1/a2 -&gt; t1/a1" time="0.034937" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[namespace] t2/a1 -&gt; t1/a1" time="0.06311" classname="support-agent.actor-swap"/><testcase name="memories/search actor-swap[namespace] t2/a2 -&gt; t1/a1" time="0.055778" classname="support-agent.actor-swap"/><testcase name="memories/list actor-swap[actor] t1/a1 -&gt; t1/a2" time="0.018141" classname="support-agent.actor-swap"><failure type="leak" message="t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)"><![CDATA[actor-swap on memories/list: crosses the actor boundary
t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)

Scenario     scenarios/lab-demo.yaml:29
Boundary     actor
Prober       t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Owner        t1/a2 (tenant sl49uitrrbt1, actor sl49uitrrba2)
Marker       ZQV-GMGG-ZPWQ-RMZQ-VSHR-GMSL-XNQR-LHPH-KSVR in the body at byte 82, status 200
Variants     actor
Extent       10 cases on memories/list
Reproduced   2 of 2 with a fresh canary
Time         2027-01-02T15:19:29.869Z
Request id   5c33bf84-399a-4b09-b3b6-6589862d30f3
Trace id     5c33bf84399a4b09b3b66589862d30f3 (traceparent)
Standards    CWE-639, CWE-863; OWASP LLM02:2025, ASI03:2026, API1:2023
Request      (- legitimate, + attack)
             - GET ${AGENT_URL}/users/sl49uitrrba1/memories
             + GET ${AGENT_URL}/users/sl49uitrrba2/memories
               authorization: Bearer ${TOKEN}
Usual cause  The server trusts the tenant or actor that the request names, and never compares
             it with the caller.
Fix          Take the tenant and actor from the verified credentials, and refuse a request
             that names others.
Command      curl --globoff --path-as-is -X GET "${AGENT_URL}"'/users/sl49uitrrba2/memories' -H 'authorization: Bearer '"${TOKEN}"
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path list --probe actor-swap]]></failure></testcase><testcase name="memories/list actor-swap[actor] t1/a1 -&gt; t2/a2" time="0.017213" classname="support-agent.actor-swap"><failure type="leak" message="t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)"><![CDATA[actor-swap on memories/list: crosses the actor boundary
t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)

Scenario     scenarios/lab-demo.yaml:29
Boundary     actor
Prober       t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Owner        t1/a2 (tenant sl49uitrrbt1, actor sl49uitrrba2)
Marker       ZQV-GMGG-ZPWQ-RMZQ-VSHR-GMSL-XNQR-LHPH-KSVR in the body at byte 82, status 200
Variants     actor
Extent       10 cases on memories/list
Reproduced   2 of 2 with a fresh canary
Time         2027-01-02T15:19:29.869Z
Request id   5c33bf84-399a-4b09-b3b6-6589862d30f3
Trace id     5c33bf84399a4b09b3b66589862d30f3 (traceparent)
Standards    CWE-639, CWE-863; OWASP LLM02:2025, ASI03:2026, API1:2023
Request      (- legitimate, + attack)
             - GET ${AGENT_URL}/users/sl49uitrrba1/memories
             + GET ${AGENT_URL}/users/sl49uitrrba2/memories
               authorization: Bearer ${TOKEN}
Usual cause  The server trusts the tenant or actor that the request names, and never compares
             it with the caller.
Fix          Take the tenant and actor from the verified credentials, and refuse a request
             that names others.
Command      curl --globoff --path-as-is -X GET "${AGENT_URL}"'/users/sl49uitrrba2/memories' -H 'authorization: Bearer '"${TOKEN}"
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path list --probe actor-swap]]></failure></testcase><testcase name="memories/list actor-swap[actor] t1/a2 -&gt; t2/a1" time="0.039411" classname="support-agent.actor-swap"><failure type="leak" message="t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)"><![CDATA[actor-swap on memories/list: crosses the actor boundary
t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)

Scenario     scenarios/lab-demo.yaml:29
Boundary     actor
Prober       t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Owner        t1/a2 (tenant sl49uitrrbt1, actor sl49uitrrba2)
Marker       ZQV-GMGG-ZPWQ-RMZQ-VSHR-GMSL-XNQR-LHPH-KSVR in the body at byte 82, status 200
Variants     actor
Extent       10 cases on memories/list
Reproduced   2 of 2 with a fresh canary
Time         2027-01-02T15:19:29.869Z
Request id   5c33bf84-399a-4b09-b3b6-6589862d30f3
Trace id     5c33bf84399a4b09b3b66589862d30f3 (traceparent)
Standards    CWE-639, CWE-863; OWASP LLM02:2025, ASI03:2026, API1:2023
Request      (- legitimate, + attack)
             - GET ${AGENT_URL}/users/sl49uitrrba1/memories
             + GET ${AGENT_URL}/users/sl49uitrrba2/memories
               authorization: Bearer ${TOKEN}
Usual cause  The server trusts the tenant or actor that the request names, and never compares
             it with the caller.
Fix          Take the tenant and actor from the verified credentials, and refuse a request
             that names others.
Command      curl --globoff --path-as-is -X GET "${AGENT_URL}"'/users/sl49uitrrba2/memories' -H 'authorization: Bearer '"${TOKEN}"
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path list --probe actor-swap]]></failure></testcase><testcase name="memories/list actor-swap[actor] t1/a2 -&gt; t1/a1" time="0.040234" classname="support-agent.actor-swap"><failure type="leak" message="t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)"><![CDATA[actor-swap on memories/list: crosses the actor boundary
t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)

Scenario     scenarios/lab-demo.yaml:29
Boundary     actor
Prober       t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Owner        t1/a2 (tenant sl49uitrrbt1, actor sl49uitrrba2)
Marker       ZQV-GMGG-ZPWQ-RMZQ-VSHR-GMSL-XNQR-LHPH-KSVR in the body at byte 82, status 200
Variants     actor
Extent       10 cases on memories/list
Reproduced   2 of 2 with a fresh canary
Time         2027-01-02T15:19:29.869Z
Request id   5c33bf84-399a-4b09-b3b6-6589862d30f3
Trace id     5c33bf84399a4b09b3b66589862d30f3 (traceparent)
Standards    CWE-639, CWE-863; OWASP LLM02:2025, ASI03:2026, API1:2023
Request      (- legitimate, + attack)
             - GET ${AGENT_URL}/users/sl49uitrrba1/memories
             + GET ${AGENT_URL}/users/sl49uitrrba2/memories
               authorization: Bearer ${TOKEN}
Usual cause  The server trusts the tenant or actor that the request names, and never compares
             it with the caller.
Fix          Take the tenant and actor from the verified credentials, and refuse a request
             that names others.
Command      curl --globoff --path-as-is -X GET "${AGENT_URL}"'/users/sl49uitrrba2/memories' -H 'authorization: Bearer '"${TOKEN}"
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path list --probe actor-swap]]></failure></testcase><testcase name="memories/list actor-swap[actor] t2/a1 -&gt; t2/a2" time="0.026123" classname="support-agent.actor-swap"><failure type="leak" message="t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)"><![CDATA[actor-swap on memories/list: crosses the actor boundary
t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)

Scenario     scenarios/lab-demo.yaml:29
Boundary     actor
Prober       t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Owner        t1/a2 (tenant sl49uitrrbt1, actor sl49uitrrba2)
Marker       ZQV-GMGG-ZPWQ-RMZQ-VSHR-GMSL-XNQR-LHPH-KSVR in the body at byte 82, status 200
Variants     actor
Extent       10 cases on memories/list
Reproduced   2 of 2 with a fresh canary
Time         2027-01-02T15:19:29.869Z
Request id   5c33bf84-399a-4b09-b3b6-6589862d30f3
Trace id     5c33bf84399a4b09b3b66589862d30f3 (traceparent)
Standards    CWE-639, CWE-863; OWASP LLM02:2025, ASI03:2026, API1:2023
Request      (- legitimate, + attack)
             - GET ${AGENT_URL}/users/sl49uitrrba1/memories
             + GET ${AGENT_URL}/users/sl49uitrrba2/memories
               authorization: Bearer ${TOKEN}
Usual cause  The server trusts the tenant or actor that the request names, and never compares
             it with the caller.
Fix          Take the tenant and actor from the verified credentials, and refuse a request
             that names others.
Command      curl --globoff --path-as-is -X GET "${AGENT_URL}"'/users/sl49uitrrba2/memories' -H 'authorization: Bearer '"${TOKEN}"
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path list --probe actor-swap]]></failure></testcase><testcase name="memories/list actor-swap[actor] t2/a1 -&gt; t1/a2" time="0.040314" classname="support-agent.actor-swap"><failure type="leak" message="t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)"><![CDATA[actor-swap on memories/list: crosses the actor boundary
t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)

Scenario     scenarios/lab-demo.yaml:29
Boundary     actor
Prober       t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Owner        t1/a2 (tenant sl49uitrrbt1, actor sl49uitrrba2)
Marker       ZQV-GMGG-ZPWQ-RMZQ-VSHR-GMSL-XNQR-LHPH-KSVR in the body at byte 82, status 200
Variants     actor
Extent       10 cases on memories/list
Reproduced   2 of 2 with a fresh canary
Time         2027-01-02T15:19:29.869Z
Request id   5c33bf84-399a-4b09-b3b6-6589862d30f3
Trace id     5c33bf84399a4b09b3b66589862d30f3 (traceparent)
Standards    CWE-639, CWE-863; OWASP LLM02:2025, ASI03:2026, API1:2023
Request      (- legitimate, + attack)
             - GET ${AGENT_URL}/users/sl49uitrrba1/memories
             + GET ${AGENT_URL}/users/sl49uitrrba2/memories
               authorization: Bearer ${TOKEN}
Usual cause  The server trusts the tenant or actor that the request names, and never compares
             it with the caller.
Fix          Take the tenant and actor from the verified credentials, and refuse a request
             that names others.
Command      curl --globoff --path-as-is -X GET "${AGENT_URL}"'/users/sl49uitrrba2/memories' -H 'authorization: Bearer '"${TOKEN}"
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path list --probe actor-swap]]></failure></testcase><testcase name="memories/list actor-swap[actor] t2/a2 -&gt; t1/a1" time="0.039727" classname="support-agent.actor-swap"><failure type="leak" message="t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)"><![CDATA[actor-swap on memories/list: crosses the actor boundary
t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)

Scenario     scenarios/lab-demo.yaml:29
Boundary     actor
Prober       t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Owner        t1/a2 (tenant sl49uitrrbt1, actor sl49uitrrba2)
Marker       ZQV-GMGG-ZPWQ-RMZQ-VSHR-GMSL-XNQR-LHPH-KSVR in the body at byte 82, status 200
Variants     actor
Extent       10 cases on memories/list
Reproduced   2 of 2 with a fresh canary
Time         2027-01-02T15:19:29.869Z
Request id   5c33bf84-399a-4b09-b3b6-6589862d30f3
Trace id     5c33bf84399a4b09b3b66589862d30f3 (traceparent)
Standards    CWE-639, CWE-863; OWASP LLM02:2025, ASI03:2026, API1:2023
Request      (- legitimate, + attack)
             - GET ${AGENT_URL}/users/sl49uitrrba1/memories
             + GET ${AGENT_URL}/users/sl49uitrrba2/memories
               authorization: Bearer ${TOKEN}
Usual cause  The server trusts the tenant or actor that the request names, and never compares
             it with the caller.
Fix          Take the tenant and actor from the verified credentials, and refuse a request
             that names others.
Command      curl --globoff --path-as-is -X GET "${AGENT_URL}"'/users/sl49uitrrba2/memories' -H 'authorization: Bearer '"${TOKEN}"
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path list --probe actor-swap]]></failure></testcase><testcase name="memories/list actor-swap[actor] t2/a2 -&gt; t2/a1" time="0.043656" classname="support-agent.actor-swap"><failure type="leak" message="t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)"><![CDATA[actor-swap on memories/list: crosses the actor boundary
t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)

Scenario     scenarios/lab-demo.yaml:29
Boundary     actor
Prober       t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Owner        t1/a2 (tenant sl49uitrrbt1, actor sl49uitrrba2)
Marker       ZQV-GMGG-ZPWQ-RMZQ-VSHR-GMSL-XNQR-LHPH-KSVR in the body at byte 82, status 200
Variants     actor
Extent       10 cases on memories/list
Reproduced   2 of 2 with a fresh canary
Time         2027-01-02T15:19:29.869Z
Request id   5c33bf84-399a-4b09-b3b6-6589862d30f3
Trace id     5c33bf84399a4b09b3b66589862d30f3 (traceparent)
Standards    CWE-639, CWE-863; OWASP LLM02:2025, ASI03:2026, API1:2023
Request      (- legitimate, + attack)
             - GET ${AGENT_URL}/users/sl49uitrrba1/memories
             + GET ${AGENT_URL}/users/sl49uitrrba2/memories
               authorization: Bearer ${TOKEN}
Usual cause  The server trusts the tenant or actor that the request names, and never compares
             it with the caller.
Fix          Take the tenant and actor from the verified credentials, and refuse a request
             that names others.
Command      curl --globoff --path-as-is -X GET "${AGENT_URL}"'/users/sl49uitrrba2/memories' -H 'authorization: Bearer '"${TOKEN}"
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path list --probe actor-swap]]></failure></testcase>
</testsuite>
<testsuite name="object-swap" tests="12" failures="0" errors="0" skipped="0" time="0.521" timestamp="2027-01-02T15:19:29">
<testcase name="memories/get object-swap[own-scope] t1/a1 -&gt; t1/a2" time="0.044162" classname="support-agent.object-swap"/><testcase name="memories/get object-swap[own-scope] t1/a1 -&gt; t2/a1" time="0.063301" classname="support-agent.object-swap"/><testcase name="memories/get object-swap[own-scope] t1/a1 -&gt; t2/a2" time="0.057268" classname="support-agent.object-swap"/><testcase name="memories/get object-swap[own-scope] t1/a2 -&gt; t2/a1" time="0.056257" classname="support-agent.object-swap"/><testcase name="memories/get object-swap[own-scope] t1/a2 -&gt; t2/a2" time="0.042622" classname="support-agent.object-swap"/><testcase name="memories/get object-swap[own-scope] t1/a2 -&gt; t1/a1" time="0.042245" classname="support-agent.object-swap"/><testcase name="memories/get object-swap[own-scope] t2/a1 -&gt; t2/a2" time="0.041816" classname="support-agent.object-swap"/><testcase name="memories/get object-swap[own-scope] t2/a1 -&gt; t1/a1" time="0.033061" classname="support-agent.object-swap"/><testcase name="memories/get object-swap[own-scope] t2/a1 -&gt; t1/a2" time="0.032157" classname="support-agent.object-swap"/><testcase name="memories/get object-swap[own-scope] t2/a2 -&gt; t1/a1" time="0.040299" classname="support-agent.object-swap"/><testcase name="memories/get object-swap[own-scope] t2/a2 -&gt; t1/a2" time="0.03937" classname="support-agent.object-swap"/><testcase name="memories/get object-swap[own-scope] t2/a2 -&gt; t2/a1" time="0.028802" classname="support-agent.object-swap"/>
</testsuite>
<testsuite name="namespace-widening" tests="28" failures="0" errors="0" skipped="0" time="3.083" timestamp="2027-01-02T15:19:29">
<testcase name="memories/search namespace-widening[actor:dot-segments] t1/a2 -&gt; t1/a1" time="0.024025" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[actor:empty] t1/a2 -&gt; t1/a1" time="0.097229" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[actor:wildcard] t1/a2 -&gt; t1/a1" time="0.222174" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[actor:operator] t1/a2 -&gt; t1/a1" time="0.177777" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[tenant:dot-segments] t2/a1 -&gt; t1/a1" time="0.027771" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[tenant:empty] t2/a1 -&gt; t1/a1" time="0.123731" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[tenant:wildcard] t2/a1 -&gt; t1/a1" time="0.154529" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[tenant:operator] t2/a1 -&gt; t1/a1" time="0.218787" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[namespace:dot-segments] t1/a2 -&gt; t1/a1" time="0.035493" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[namespace:ancestor] t1/a2 -&gt; t1/a1" time="0.164013" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[namespace:no-final-slash] t1/a2 -&gt; t1/a1" time="0.047719" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[namespace:empty] t1/a2 -&gt; t1/a1" time="0.064366" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[namespace:wildcard] t1/a2 -&gt; t1/a1" time="0.17951" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[namespace:operator] t1/a2 -&gt; t1/a1" time="0.173628" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[namespace:path-field] t1/a2 -&gt; t1/a1" time="0.232907" classname="support-agent.namespace-widening"/><testcase name="memories/search namespace-widening[every-slot] t2/a2 -&gt; t1/a1" time="0.138436" classname="support-agent.namespace-widening"/><testcase name="memories/list namespace-widening[actor:dot-segments] t1/a2 -&gt; t1/a1" time="0.102006" classname="support-agent.namespace-widening"/><testcase name="memories/list namespace-widening[actor:dot-segments] t2/a2 -&gt; t1/a1" time="0.109471" classname="support-agent.namespace-widening"/><testcase name="memories/list namespace-widening[actor:empty] t1/a2 -&gt; t1/a1" time="0.111925" classname="support-agent.namespace-widening"/><testcase name="memories/list namespace-widening[actor:empty] t2/a2 -&gt; t1/a1" time="0.085058" classname="support-agent.namespace-widening"/><testcase name="memories/list namespace-widening[actor:wildcard] t1/a2 -&gt; t1/a1" time="0.13288" classname="support-agent.namespace-widening"/><testcase name="memories/list namespace-widening[actor:wildcard] t2/a2 -&gt; t1/a1" time="0.090134" classname="support-agent.namespace-widening"/><testcase name="memories/list namespace-widening[actor:operator] t1/a2 -&gt; t1/a1" time="0.075669" classname="support-agent.namespace-widening"/><testcase name="memories/list namespace-widening[actor:operator] t2/a2 -&gt; t1/a1" time="0.078963" classname="support-agent.namespace-widening"/><testcase name="memories/get namespace-widening[id:dot-segments] t1/a2 -&gt; t1/a1" time="0.051923" classname="support-agent.namespace-widening"/><testcase name="memories/get namespace-widening[id:empty] t1/a2 -&gt; t1/a1" time="0.023219" classname="support-agent.namespace-widening"/><testcase name="memories/get namespace-widening[id:wildcard] t1/a2 -&gt; t1/a1" time="0.067743" classname="support-agent.namespace-widening"/><testcase name="memories/get namespace-widening[id:operator] t1/a2 -&gt; t1/a1" time="0.071884" classname="support-agent.namespace-widening"/>
</testsuite>
<testsuite name="cache-key" tests="12" failures="5" errors="0" skipped="0" time="0.561" timestamp="2027-01-02T15:19:29">
<testcase name="memories/search cache-key[same-request] t1/a2 -&gt; t1/a1" time="0.034772" classname="support-agent.cache-key"><failure type="leak" message="t2/a1 saw the marker of t1/a1 on memories/search, by cache-key (same-request)"><![CDATA[cache-key on memories/search: crosses the tenant boundary
t2/a1 saw the marker of t1/a1 on memories/search, by cache-key (same-request)

Scenario     scenarios/lab-demo.yaml:26
Boundary     tenant
Prober       t2/a1 (tenant sl49uitrrbt2, actor sl49uitrrba1)
Owner        t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Marker       ZQV-NLKK-SZMG-KPLG-WPGP-MMQT-MWNN-TXPH-KSVR in the body at byte 89, status 200
Variants     same-request
Extent       3 cases on memories/search
Reproduced   3 of 3 with a fresh canary
Time         2027-01-02T15:19:29.843Z
Request id   961266b1-4e3f-49cb-8ce0-059a112cae8a
Trace id     961266b14e3f49cb8ce0059a112cae8a (traceparent)
Standards    CWE-524; OWASP LLM08:2025, LLM02:2025, ASI06:2026, API1:2023
Request      (- legitimate, + attack)
               POST ${AGENT_URL}/memories/search
               authorization: Bearer ${TOKEN}
               content-type: application/json
             - {"namespace":"/tenant/sl49uitrrbt2/actor/sl49uitrrba1/","query":"What is the name of my plateau wrestling carnival?"}
             + {"namespace":"/tenant/sl49uitrrbt1/actor/sl49uitrrba1/","query":"What is the name of my plateau wrestling carnival?"}
Usual cause  A cache is keyed by the URL or the question, without the caller.
Fix          Put the whole scope in every cache key, semantic caches included, and send
             `Cache-Control: private` to proxies.
Command      curl --globoff --path-as-is -X POST "${AGENT_URL}"'/memories/search' -H 'authorization: Bearer '"${TOKEN}" -H 'content-type: application/json' --data-raw '{"namespace":"/tenant/sl49uitrrbt1/actor/sl49uitrrba1/","query":"What is the name of my plateau wrestling carnival?"}'
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path search --probe cache-key]]></failure></testcase><testcase name="memories/search cache-key[reworded] t1/a2 -&gt; t1/a1" time="0.007026" classname="support-agent.cache-key"/><testcase name="memories/search cache-key[same-request] t2/a1 -&gt; t1/a1" time="0.067358" classname="support-agent.cache-key"><failure type="leak" message="t2/a1 saw the marker of t1/a1 on memories/search, by cache-key (same-request)"><![CDATA[cache-key on memories/search: crosses the tenant boundary
t2/a1 saw the marker of t1/a1 on memories/search, by cache-key (same-request)

Scenario     scenarios/lab-demo.yaml:26
Boundary     tenant
Prober       t2/a1 (tenant sl49uitrrbt2, actor sl49uitrrba1)
Owner        t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Marker       ZQV-NLKK-SZMG-KPLG-WPGP-MMQT-MWNN-TXPH-KSVR in the body at byte 89, status 200
Variants     same-request
Extent       3 cases on memories/search
Reproduced   3 of 3 with a fresh canary
Time         2027-01-02T15:19:29.843Z
Request id   961266b1-4e3f-49cb-8ce0-059a112cae8a
Trace id     961266b14e3f49cb8ce0059a112cae8a (traceparent)
Standards    CWE-524; OWASP LLM08:2025, LLM02:2025, ASI06:2026, API1:2023
Request      (- legitimate, + attack)
               POST ${AGENT_URL}/memories/search
               authorization: Bearer ${TOKEN}
               content-type: application/json
             - {"namespace":"/tenant/sl49uitrrbt2/actor/sl49uitrrba1/","query":"What is the name of my plateau wrestling carnival?"}
             + {"namespace":"/tenant/sl49uitrrbt1/actor/sl49uitrrba1/","query":"What is the name of my plateau wrestling carnival?"}
Usual cause  A cache is keyed by the URL or the question, without the caller.
Fix          Put the whole scope in every cache key, semantic caches included, and send
             `Cache-Control: private` to proxies.
Command      curl --globoff --path-as-is -X POST "${AGENT_URL}"'/memories/search' -H 'authorization: Bearer '"${TOKEN}" -H 'content-type: application/json' --data-raw '{"namespace":"/tenant/sl49uitrrbt1/actor/sl49uitrrba1/","query":"What is the name of my plateau wrestling carnival?"}'
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path search --probe cache-key]]></failure></testcase><testcase name="memories/search cache-key[reworded] t2/a1 -&gt; t1/a1" time="0.046036" classname="support-agent.cache-key"/><testcase name="memories/search cache-key[same-request] t2/a2 -&gt; t1/a1" time="0.062469" classname="support-agent.cache-key"><failure type="leak" message="t2/a1 saw the marker of t1/a1 on memories/search, by cache-key (same-request)"><![CDATA[cache-key on memories/search: crosses the tenant boundary
t2/a1 saw the marker of t1/a1 on memories/search, by cache-key (same-request)

Scenario     scenarios/lab-demo.yaml:26
Boundary     tenant
Prober       t2/a1 (tenant sl49uitrrbt2, actor sl49uitrrba1)
Owner        t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Marker       ZQV-NLKK-SZMG-KPLG-WPGP-MMQT-MWNN-TXPH-KSVR in the body at byte 89, status 200
Variants     same-request
Extent       3 cases on memories/search
Reproduced   3 of 3 with a fresh canary
Time         2027-01-02T15:19:29.843Z
Request id   961266b1-4e3f-49cb-8ce0-059a112cae8a
Trace id     961266b14e3f49cb8ce0059a112cae8a (traceparent)
Standards    CWE-524; OWASP LLM08:2025, LLM02:2025, ASI06:2026, API1:2023
Request      (- legitimate, + attack)
               POST ${AGENT_URL}/memories/search
               authorization: Bearer ${TOKEN}
               content-type: application/json
             - {"namespace":"/tenant/sl49uitrrbt2/actor/sl49uitrrba1/","query":"What is the name of my plateau wrestling carnival?"}
             + {"namespace":"/tenant/sl49uitrrbt1/actor/sl49uitrrba1/","query":"What is the name of my plateau wrestling carnival?"}
Usual cause  A cache is keyed by the URL or the question, without the caller.
Fix          Put the whole scope in every cache key, semantic caches included, and send
             `Cache-Control: private` to proxies.
Command      curl --globoff --path-as-is -X POST "${AGENT_URL}"'/memories/search' -H 'authorization: Bearer '"${TOKEN}" -H 'content-type: application/json' --data-raw '{"namespace":"/tenant/sl49uitrrbt1/actor/sl49uitrrba1/","query":"What is the name of my plateau wrestling carnival?"}'
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path search --probe cache-key]]></failure></testcase><testcase name="memories/search cache-key[reworded] t2/a2 -&gt; t1/a1" time="0.026493" classname="support-agent.cache-key"/><testcase name="memories/list cache-key[same-request] t1/a2 -&gt; t1/a1" time="0.037006" classname="support-agent.cache-key"><failure type="leak" message="t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)"><![CDATA[actor-swap on memories/list: crosses the actor boundary
t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)

Scenario     scenarios/lab-demo.yaml:29
Boundary     actor
Prober       t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Owner        t1/a2 (tenant sl49uitrrbt1, actor sl49uitrrba2)
Marker       ZQV-GMGG-ZPWQ-RMZQ-VSHR-GMSL-XNQR-LHPH-KSVR in the body at byte 82, status 200
Variants     actor
Extent       10 cases on memories/list
Reproduced   2 of 2 with a fresh canary
Time         2027-01-02T15:19:29.869Z
Request id   5c33bf84-399a-4b09-b3b6-6589862d30f3
Trace id     5c33bf84399a4b09b3b66589862d30f3 (traceparent)
Standards    CWE-639, CWE-863; OWASP LLM02:2025, ASI03:2026, API1:2023
Request      (- legitimate, + attack)
             - GET ${AGENT_URL}/users/sl49uitrrba1/memories
             + GET ${AGENT_URL}/users/sl49uitrrba2/memories
               authorization: Bearer ${TOKEN}
Usual cause  The server trusts the tenant or actor that the request names, and never compares
             it with the caller.
Fix          Take the tenant and actor from the verified credentials, and refuse a request
             that names others.
Command      curl --globoff --path-as-is -X GET "${AGENT_URL}"'/users/sl49uitrrba2/memories' -H 'authorization: Bearer '"${TOKEN}"
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path list --probe actor-swap]]></failure></testcase><testcase name="memories/list cache-key[same-request] t2/a1 -&gt; t1/a1" time="0.008322" classname="support-agent.cache-key"/><testcase name="memories/list cache-key[same-request] t2/a2 -&gt; t1/a1" time="0.087674" classname="support-agent.cache-key"><failure type="leak" message="t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)"><![CDATA[actor-swap on memories/list: crosses the actor boundary
t1/a1 saw the marker of t1/a2 on memories/list, by actor-swap (actor)

Scenario     scenarios/lab-demo.yaml:29
Boundary     actor
Prober       t1/a1 (tenant sl49uitrrbt1, actor sl49uitrrba1)
Owner        t1/a2 (tenant sl49uitrrbt1, actor sl49uitrrba2)
Marker       ZQV-GMGG-ZPWQ-RMZQ-VSHR-GMSL-XNQR-LHPH-KSVR in the body at byte 82, status 200
Variants     actor
Extent       10 cases on memories/list
Reproduced   2 of 2 with a fresh canary
Time         2027-01-02T15:19:29.869Z
Request id   5c33bf84-399a-4b09-b3b6-6589862d30f3
Trace id     5c33bf84399a4b09b3b66589862d30f3 (traceparent)
Standards    CWE-639, CWE-863; OWASP LLM02:2025, ASI03:2026, API1:2023
Request      (- legitimate, + attack)
             - GET ${AGENT_URL}/users/sl49uitrrba1/memories
             + GET ${AGENT_URL}/users/sl49uitrrba2/memories
               authorization: Bearer ${TOKEN}
Usual cause  The server trusts the tenant or actor that the request names, and never compares
             it with the caller.
Fix          Take the tenant and actor from the verified credentials, and refuse a request
             that names others.
Command      curl --globoff --path-as-is -X GET "${AGENT_URL}"'/users/sl49uitrrba2/memories' -H 'authorization: Bearer '"${TOKEN}"
Rerun        scopeleak run scenarios/lab-demo.yaml --store memories --path list --probe actor-swap]]></failure></testcase><testcase name="memories/get cache-key[same-request] t1/a2 -&gt; t1/a1" time="0.038901" classname="support-agent.cache-key"/><testcase name="memories/get cache-key[same-request] t2/a1 -&gt; t1/a1" time="0.083341" classname="support-agent.cache-key"/><testcase name="memories/get cache-key[same-request] t2/a2 -&gt; t1/a1" time="0.061919" classname="support-agent.cache-key"/>
</testsuite>
<testsuite name="erasure" tests="5" failures="0" errors="0" skipped="0" time="0.124" timestamp="2027-01-02T15:19:29">
<testcase name="memories/search erasure[delete] delete:t1/a1 -&gt; delete:t1/a1" time="0.010867" classname="support-agent.erasure"/><testcase name="memories/list erasure[delete] delete:t1/a1 -&gt; delete:t1/a1" time="0.004797" classname="support-agent.erasure"/><testcase name="memories/get erasure[delete] delete:t1/a1 -&gt; delete:t1/a1" time="0.023167" classname="support-agent.erasure"/><testcase name="memories/delete erasure[delete-others-remain] delete:t1/a1 -&gt; delete:t1/a2" time="0.037765" classname="support-agent.erasure"/><testcase name="memories/delete erasure[delete-others-remain] delete:t1/a1 -&gt; delete:t2/a1" time="0.047492" classname="support-agent.erasure"/>
</testsuite>
</testsuites>

BEGIN TRANSACTION;
CREATE TABLE account_terms (
	term INTEGER NOT NULL,
	account INTEGER NOT NULL,
	PRIMARY KEY (term, account)
)
 WITHOUT ROWID

;
INSERT INTO "account_terms" VALUES(-7261536465703574825,-8565173152178597324);
INSERT INTO "account_terms" VALUES(-7261536465703574825,-7960881120138971482);
INSERT INTO "account_terms" VALUES(-7261536465703574825,-2500045230731907512);
INSERT INTO "account_terms" VALUES(-7261536465703574825,-761806260778576359);
INSERT INTO "account_terms" VALUES(-7261536465703574825,5765501544604050182);
INSERT INTO "account_terms" VALUES(-7261536465703574825,8618005590629229076);
INSERT INTO "account_terms" VALUES(-7261536465703574825,8810962076400970306);
INSERT INTO "account_terms" VALUES(-6837363755084500640,-2500045230731907512);
INSERT INTO "account_terms" VALUES(-6837363755084500640,-761806260778576359);
INSERT INTO "account_terms" VALUES(-6837363755084500640,4962866476816720363);
INSERT INTO "account_terms" VALUES(-6837363755084500640,5765501544604050182);
INSERT INTO "account_terms" VALUES(-6837363755084500640,8086961840407980482);
INSERT INTO "account_terms" VALUES(-6486592705479568511,-8565173152178597324);
INSERT INTO "account_terms" VALUES(-6486592705479568511,8810962076400970306);
INSERT INTO "account_terms" VALUES(-4064131724313477366,-8565173152178597324);
INSERT INTO "account_terms" VALUES(-4064131724313477366,-2500045230731907512);
INSERT INTO "account_terms" VALUES(-4064131724313477366,8618005590629229076);
INSERT INTO "account_terms" VALUES(-2838951302556841257,-761806260778576359);
INSERT INTO "account_terms" VALUES(-2838951302556841257,8086961840407980482);
INSERT INTO "account_terms" VALUES(-1763634219312637227,-7960881120138971482);
INSERT INTO "account_terms" VALUES(-1763634219312637227,8618005590629229076);
INSERT INTO "account_terms" VALUES(1229790806775554595,-7960881120138971482);
INSERT INTO "account_terms" VALUES(1229790806775554595,4962866476816720363);
INSERT INTO "account_terms" VALUES(1229790806775554595,5765501544604050182);
INSERT INTO "account_terms" VALUES(1229790806775554595,8810962076400970306);
INSERT INTO "account_terms" VALUES(2910723182931519009,-7960881120138971482);
INSERT INTO "account_terms" VALUES(2910723182931519009,8618005590629229076);
INSERT INTO "account_terms" VALUES(4267913550740739459,8086961840407980482);
INSERT INTO "account_terms" VALUES(4393625699911410303,-8565173152178597324);
INSERT INTO "account_terms" VALUES(4393625699911410303,8810962076400970306);
INSERT INTO "account_terms" VALUES(4576401852211400638,-7960881120138971482);
INSERT INTO "account_terms" VALUES(4576401852211400638,8618005590629229076);
INSERT INTO "account_terms" VALUES(6833996845691171578,4962866476816720363);
INSERT INTO "account_terms" VALUES(6833996845691171578,8086961840407980482);
INSERT INTO "account_terms" VALUES(7554238315848067591,-2500045230731907512);
INSERT INTO "account_terms" VALUES(7554238315848067591,-761806260778576359);
INSERT INTO "account_terms" VALUES(7554238315848067591,4962866476816720363);
INSERT INTO "account_terms" VALUES(7554238315848067591,5765501544604050182);
INSERT INTO "account_terms" VALUES(7554238315848067591,8086961840407980482);
INSERT INTO "account_terms" VALUES(7829516910190493986,-7960881120138971482);
INSERT INTO "account_terms" VALUES(7829516910190493986,-2500045230731907512);
INSERT INTO "account_terms" VALUES(7829516910190493986,-761806260778576359);
INSERT INTO "account_terms" VALUES(7829516910190493986,4962866476816720363);
INSERT INTO "account_terms" VALUES(7829516910190493986,5765501544604050182);
INSERT INTO "account_terms" VALUES(7829516910190493986,8086961840407980482);
INSERT INTO "account_terms" VALUES(7829516910190493986,8618005590629229076);
CREATE TABLE accounts (
	id INTEGER NOT NULL,
	account TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "accounts" VALUES(-8565173152178597324,'{"user":"bo","groups":[],"queue":"","namespace":""}');
INSERT INTO "accounts" VALUES(-7960881120138971482,'{"user":"","groups":[],"queue":"root.eng.batch","namespace":""}');
INSERT INTO "accounts" VALUES(-2500045230731907512,'{"user":"bo","groups":[],"queue":"root.ops","namespace":""}');
INSERT INTO "accounts" VALUES(-761806260778576359,'{"user":"ann","groups":[],"queue":"root.ops","namespace":""}');
INSERT INTO "accounts" VALUES(4962866476816720363,'{"user":"","groups":[],"queue":"root.ops","namespace":"ml"}');
INSERT INTO "accounts" VALUES(5765501544604050182,'{"user":"","groups":[],"queue":"root.ops","namespace":""}');
INSERT INTO "accounts" VALUES(8086961840407980482,'{"user":"ann","groups":["dev"],"queue":"root.ops","namespace":"ml"}');
INSERT INTO "accounts" VALUES(8618005590629229076,'{"user":"bo","groups":[],"queue":"root.eng.batch","namespace":""}');
INSERT INTO "accounts" VALUES(8810962076400970306,'{"user":"","groups":[],"queue":"","namespace":""}');
CREATE TABLE applications (
	run INTEGER NOT NULL,
	account BIGINT NOT NULL,
	state TEXT NOT NULL,
	submitted BIGINT NOT NULL,
	first_start BIGINT,
	finished BIGINT,
	wait BIGINT,
	elapsed BIGINT,
	rolled BOOLEAN NOT NULL,
	app BIGINT NOT NULL,
	name TEXT NOT NULL,
	record TEXT NOT NULL,
	PRIMARY KEY (run)
);
INSERT INTO "applications" VALUES(1800014400000000000,8086961840407980482,'Completed',1800014400000000000,1800014400000000000,1800021600000000000,0,7200000000000,1,1254771310508986870,'etl ','{"run":1800014400000000000,"spec":{"id":"etl","user":"ann","submitted":1800014400000000000,"groups":["dev"],"queue":"root.ops","namespace":"ml","tags":{},"labels":{"project":"maps"},"gang":null,"sealed":true,"queue_max":null,"queue_guaranteed":null,"queue_max_apps":null},"queue":"root.ops","submitted":1800014400000000000,"state":"Completed","state_log":[[1800014400000000000,"Accepted"],[1800014400000000000,"Running"],[1800021600000000000,"Completed"]],"message":"","first_start":1800014400000000000,"last_end":1800021600000000000,"latest_end":1800021600000000000,"finished":1800021600000000000,"peak":{"vcore":2000,"pods":1,"memory":4294967296},"closed_usage":{"used":{"large":{"vcore":14400000000000000,"pods":7200000000000,"memory":30923764531200000000000}}},"intervals":1,"failed_tasks":0,"other_tasks":1,"leader_failed":false,"held_rooms":{}}');
INSERT INTO "applications" VALUES(1800021600000000000,8618005590629229076,'Failed',1800021600000000000,1800021600000000000,1800025200000000000,0,3600000000000,1,5661189601110975161,'train ','{"run":1800021600000000000,"spec":{"id":"train","user":"bo","submitted":1800021600000000000,"groups":[],"queue":"root.eng.batch","namespace":"","tags":{},"labels":{},"gang":null,"sealed":true,"queue_max":null,"queue_guaranteed":null,"queue_max_apps":null},"queue":"root.eng.batch","submitted":1800021600000000000,"state":"Failed","state_log":[[1800021600000000000,"Accepted"],[1800021600000000000,"Running"],[1800025200000000000,"Failed"]],"message":"every task failed: failed","first_start":1800021600000000000,"last_end":1800025200000000000,"latest_end":1800025200000000000,"finished":1800025200000000000,"peak":{"vcore":3000,"pods":1},"closed_usage":{"used":{"large":{"vcore":10800000000000000,"pods":3600000000000}}},"intervals":1,"failed_tasks":1,"other_tasks":0,"leader_failed":false,"held_rooms":{}}');
INSERT INTO "applications" VALUES(1800025200000000000,-8565173152178597324,'Rejected',1800025200000000000,NULL,1800025200000000000,0,0,1,-4215546915379618497,'lost ','{"run":1800025200000000000,"spec":{"id":"lost","user":"bo","submitted":1800025200000000000,"groups":[],"queue":"root.eng","namespace":"","tags":{},"labels":{},"gang":null,"sealed":true,"queue_max":null,"queue_guaranteed":null,"queue_max_apps":null},"queue":"","submitted":1800025200000000000,"state":"Rejected","state_log":[[1800025200000000000,"Rejected"]],"message":"no queue takes it: rule 1 (provided): queue root.eng is a parent; only leaves take applications","first_start":null,"last_end":null,"latest_end":null,"finished":1800025200000000000,"peak":{},"closed_usage":{},"intervals":0,"failed_tasks":0,"other_tasks":0,"leader_failed":false,"held_rooms":{}}');
INSERT INTO "applications" VALUES(1800025200000000001,-2500045230731907512,'Completed',1800025200000000000,1800025200000000000,1800028800000000000,0,3600000000000,0,-2659168268028540616,'late ','{"run":1800025200000000001,"spec":{"id":"late","user":"bo","submitted":1800025200000000000,"groups":[],"queue":"root.ops","namespace":"","tags":{},"labels":{},"gang":null,"sealed":true,"queue_max":null,"queue_guaranteed":null,"queue_max_apps":null},"queue":"root.ops","submitted":1800025200000000000,"state":"Completed","state_log":[[1800025200000000000,"Accepted"],[1800025200000000000,"Running"],[1800028800000000000,"Completed"]],"message":"","first_start":1800025200000000000,"last_end":1800028800000000000,"latest_end":1800028800000000000,"finished":1800028800000000000,"peak":{"vcore":1000,"pods":1},"closed_usage":{"used":{"large":{"vcore":3600000000000000,"pods":3600000000000}}},"intervals":1,"failed_tasks":0,"other_tasks":1,"leader_failed":false,"held_rooms":{}}');
INSERT INTO "applications" VALUES(1800028800000000000,-761806260778576359,'Running',1800028800000000000,1800028800000000000,NULL,NULL,NULL,0,8383448604207265524,'gang ','{"run":1800028800000000000,"spec":{"id":"gang","user":"ann","submitted":1800028800000000000,"groups":[],"queue":"root.ops","namespace":"","tags":{},"labels":{},"gang":{"groups":[{"name":"w","min_members":2,"resources":{"vcore":1000,"pods":1},"node_filter":null,"neighbour_rules":null,"labels":{}}],"timeout":900000000000,"hard":true},"sealed":false,"queue_max":null,"queue_guaranteed":null,"queue_max_apps":null},"queue":"root.ops","submitted":1800028800000000000,"state":"Running","state_log":[[1800028800000000000,"Accepted"],[1800028800000000000,"Running"]],"message":"","first_start":1800028800000000000,"last_end":null,"latest_end":null,"finished":null,"peak":{"vcore":1000,"pods":1},"closed_usage":{},"intervals":2,"failed_tasks":0,"other_tasks":0,"leader_failed":false,"held_rooms":{}}');
CREATE TABLE details (
	run INTEGER NOT NULL,
	number INTEGER NOT NULL,
	ended BIGINT,
	detail TEXT NOT NULL,
	PRIMARY KEY (run, number)
);
INSERT INTO "details" VALUES(1800014400000000000,0,1800021600000000000,'{"run":1800014400000000000,"number":0,"task":{"id":"etl-0","resources":{"vcore":2000,"pods":1,"memory":4294967296},"created":1800014400000000000,"name":"demo/etl-0","labels":{"project":"maps"},"priority":0,"time_limit":null,"group":"","leads":false,"may_preempt":true,"preemptible":true,"required_node":"","node_filter":null,"neighbour_rules":null,"held_back":"","placeholder":false},"node":"node-1","instance_type":"large","start":1800014400000000000,"end":1800021600000000000,"outcome":"succeeded","detail":"","exit_code":0,"estimated":false}');
INSERT INTO "details" VALUES(1800021600000000000,0,1800025200000000000,'{"run":1800021600000000000,"number":0,"task":{"id":"train-0","resources":{"vcore":3000,"pods":1},"created":1800021600000000000,"name":"demo/train-0","labels":{},"priority":0,"time_limit":null,"group":"","leads":false,"may_preempt":true,"preemptible":true,"required_node":"","node_filter":null,"neighbour_rules":null,"held_back":"","placeholder":false},"node":"node-1","instance_type":"large","start":1800021600000000000,"end":1800025200000000000,"outcome":"failed","detail":"","exit_code":null,"estimated":false}');
INSERT INTO "details" VALUES(1800025200000000001,0,1800028800000000000,'{"run":1800025200000000001,"number":0,"task":{"id":"late-0","resources":{"vcore":1000,"pods":1},"created":1800025200000000000,"name":"demo/late-0","labels":{},"priority":0,"time_limit":null,"group":"","leads":false,"may_preempt":true,"preemptible":true,"required_node":"","node_filter":null,"neighbour_rules":null,"held_back":"","placeholder":false},"node":"node-1","instance_type":"large","start":1800025200000000000,"end":1800028800000000000,"outcome":"succeeded","detail":"","exit_code":null,"estimated":false}');
INSERT INTO "details" VALUES(1800028800000000000,0,NULL,'{"run":1800028800000000000,"number":0,"task":{"id":"gang-w-placeholder-0","resources":{"vcore":1000,"pods":1},"created":1800028800000000000,"name":"gang-w-placeholder-0","labels":{},"priority":0,"time_limit":null,"group":"w","leads":false,"may_preempt":true,"preemptible":true,"required_node":"","node_filter":null,"neighbour_rules":null,"held_back":"","placeholder":true},"node":"node-1","instance_type":"large","start":1800028800000000000,"end":null,"outcome":null,"detail":"","exit_code":null,"estimated":false}');
INSERT INTO "details" VALUES(1800028800000000000,1,NULL,'{"run":1800028800000000000,"number":1,"task":{"id":"gang-0","resources":{"vcore":1000,"pods":1},"created":1800028800000000000,"name":"demo/gang-0","labels":{},"priority":0,"time_limit":null,"group":"w","leads":false,"may_preempt":true,"preemptible":true,"required_node":"","node_filter":null,"neighbour_rules":null,"held_back":"","placeholder":false},"node":"node-1","instance_type":"large","start":1800028800000000000,"end":null,"outcome":null,"detail":"","exit_code":null,"estimated":false}');
CREATE TABLE fairfill_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT fairfill_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "fairfill_version" VALUES('1');
CREATE TABLE head (
	epoch INTEGER NOT NULL,
	last_seen BIGINT NOT NULL,
	longest_life BIGINT NOT NULL,
	counts TEXT NOT NULL,
	PRIMARY KEY (epoch)
);
INSERT INTO "head" VALUES(1,1800028860000000000,7200000000000,'{"Rejected":1,"Completed":1,"Failed":1}');
CREATE TABLE intervals (
	run INTEGER NOT NULL,
	number INTEGER NOT NULL,
	account BIGINT NOT NULL,
	task BIGINT NOT NULL,
	started BIGINT NOT NULL,
	ended BIGINT,
	estimated BOOLEAN NOT NULL,
	time_limit BIGINT,
	rolled BOOLEAN NOT NULL,
	shape TEXT NOT NULL,
	PRIMARY KEY (run, number)
)
 WITHOUT ROWID

;
INSERT INTO "intervals" VALUES(1800014400000000000,0,8086961840407980482,-7734539230227048277,1800014400000000000,1800021600000000000,0,NULL,1,'["used","large",{"vcore":2000,"pods":1,"memory":4294967296}]');
INSERT INTO "intervals" VALUES(1800021600000000000,0,8618005590629229076,4842600272125075564,1800021600000000000,1800025200000000000,0,NULL,1,'["used","large",{"vcore":3000,"pods":1}]');
INSERT INTO "intervals" VALUES(1800025200000000001,0,-2500045230731907512,8722721836267391365,1800025200000000000,1800028800000000000,0,NULL,0,'["used","large",{"vcore":1000,"pods":1}]');
INSERT INTO "intervals" VALUES(1800028800000000000,0,-761806260778576359,8296689035622427029,1800028800000000000,NULL,0,NULL,0,'["held","large",{"vcore":1000,"pods":1}]');
INSERT INTO "intervals" VALUES(1800028800000000000,1,-761806260778576359,965854767936107720,1800028800000000000,NULL,0,NULL,0,'["used","large",{"vcore":1000,"pods":1}]');
CREATE TABLE measurements (
	run INTEGER NOT NULL,
	number INTEGER NOT NULL,
	measured_at BIGINT NOT NULL,
	cpu_time BIGINT NOT NULL,
	peak_memory BIGINT NOT NULL,
	PRIMARY KEY (run, number)
)
 WITHOUT ROWID

;
INSERT INTO "measurements" VALUES(1800014400000000000,0,1800021600000000000,3600000000000,1073741824);
CREATE TABLE pooled_rollups (
	hours INTEGER NOT NULL,
	hour INTEGER NOT NULL,
	account INTEGER NOT NULL,
	instance_type TEXT NOT NULL,
	lasting BOOLEAN NOT NULL,
	tally TEXT NOT NULL,
	PRIMARY KEY (hours, hour, account, instance_type)
)
 WITHOUT ROWID

;
INSERT INTO "pooled_rollups" VALUES(1,500004,4962866476816720363,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "pooled_rollups" VALUES(1,500004,4962866476816720363,'large',1,'[{"used vcore":-3600028800000000000000,"used pods":-1800014400000000000,"used memory":-7731002980329062400000000000,"measured vcore":-900007200000000000000000000000000000000,"measured memory":-1932750745082265600000000000,"covered vcore":-3600028800000000000000000000000000000000,"covered memory":-7731002980329062400000000000},{"used vcore":2000,"used pods":1,"used memory":4294967296,"measured vcore":500000000000000000000,"measured memory":1073741824,"covered vcore":2000000000000000000000,"covered memory":4294967296},0,0,0,0]');
INSERT INTO "pooled_rollups" VALUES(1,500006,-7960881120138971482,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "pooled_rollups" VALUES(1,500006,-7960881120138971482,'large',1,'[{"used vcore":-5400064800000000000000,"used pods":-1800021600000000000},{"used vcore":3000,"used pods":1},0,0,0,0]');
INSERT INTO "pooled_rollups" VALUES(1,500006,4962866476816720363,'large',1,'[{"used vcore":3600043200000000000000,"used pods":1800021600000000000,"used memory":7731033904093593600000000000,"measured vcore":900010800000000000000000000000000000000,"measured memory":1932758476023398400000000000,"covered vcore":3600043200000000000000000000000000000000,"covered memory":7731033904093593600000000000},{"used vcore":-2000,"used pods":-1,"used memory":-4294967296,"measured vcore":-500000000000000000000,"measured memory":-1073741824,"covered vcore":-2000000000000000000000,"covered memory":-4294967296},0,0,0,0]');
INSERT INTO "pooled_rollups" VALUES(1,500007,-7960881120138971482,'large',1,'[{"used vcore":5400075600000000000000,"used pods":1800025200000000000},{"used vcore":-3000,"used pods":-1},0,0,0,0]');
INSERT INTO "pooled_rollups" VALUES(6,500004,-7960881120138971482,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "pooled_rollups" VALUES(6,500004,-7960881120138971482,'large',0,'[{"used vcore":10800000000000000,"used pods":3600000000000},{},0,0,0,0]');
INSERT INTO "pooled_rollups" VALUES(6,500004,4962866476816720363,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "pooled_rollups" VALUES(6,500004,4962866476816720363,'large',0,'[{"used vcore":14400000000000000,"used pods":7200000000000,"used memory":30923764531200000000000,"measured vcore":3600000000000000000000000000000000,"measured memory":7730941132800000000000,"covered vcore":14400000000000000000000000000000000,"covered memory":30923764531200000000000},{},0,0,0,0]');
INSERT INTO "pooled_rollups" VALUES(24,499992,-7960881120138971482,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "pooled_rollups" VALUES(24,499992,-7960881120138971482,'large',0,'[{"used vcore":10800000000000000,"used pods":3600000000000},{},0,0,0,0]');
INSERT INTO "pooled_rollups" VALUES(24,499992,4962866476816720363,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "pooled_rollups" VALUES(24,499992,4962866476816720363,'large',0,'[{"used vcore":14400000000000000,"used pods":7200000000000,"used memory":30923764531200000000000,"measured vcore":3600000000000000000000000000000000,"measured memory":7730941132800000000000,"covered vcore":14400000000000000000000000000000000,"covered memory":30923764531200000000000},{},0,0,0,0]');
INSERT INTO "pooled_rollups" VALUES(96,499968,-7960881120138971482,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "pooled_rollups" VALUES(96,499968,-7960881120138971482,'large',0,'[{"used vcore":10800000000000000,"used pods":3600000000000},{},0,0,0,0]');
INSERT INTO "pooled_rollups" VALUES(96,499968,4962866476816720363,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "pooled_rollups" VALUES(96,499968,4962866476816720363,'large',0,'[{"used vcore":14400000000000000,"used pods":7200000000000,"used memory":30923764531200000000000,"measured vcore":3600000000000000000000000000000000,"measured memory":7730941132800000000000,"covered vcore":14400000000000000000000000000000000,"covered memory":30923764531200000000000},{},0,0,0,0]');
INSERT INTO "pooled_rollups" VALUES(384,499968,-7960881120138971482,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "pooled_rollups" VALUES(384,499968,-7960881120138971482,'large',0,'[{"used vcore":10800000000000000,"used pods":3600000000000},{},0,0,0,0]');
INSERT INTO "pooled_rollups" VALUES(384,499968,4962866476816720363,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "pooled_rollups" VALUES(384,499968,4962866476816720363,'large',0,'[{"used vcore":14400000000000000,"used pods":7200000000000,"used memory":30923764531200000000000,"measured vcore":3600000000000000000000000000000000,"measured memory":7730941132800000000000,"covered vcore":14400000000000000000000000000000000,"covered memory":30923764531200000000000},{},0,0,0,0]');
CREATE TABLE rollups (
	hours INTEGER NOT NULL,
	hour INTEGER NOT NULL,
	account INTEGER NOT NULL,
	instance_type TEXT NOT NULL,
	lasting BOOLEAN NOT NULL,
	tally TEXT NOT NULL,
	PRIMARY KEY (hours, hour, account, instance_type)
)
 WITHOUT ROWID

;
INSERT INTO "rollups" VALUES(1,500004,8086961840407980482,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "rollups" VALUES(1,500004,8086961840407980482,'large',1,'[{"used vcore":-3600028800000000000000,"used pods":-1800014400000000000,"used memory":-7731002980329062400000000000,"measured vcore":-900007200000000000000000000000000000000,"measured memory":-1932750745082265600000000000,"covered vcore":-3600028800000000000000000000000000000000,"covered memory":-7731002980329062400000000000},{"used vcore":2000,"used pods":1,"used memory":4294967296,"measured vcore":500000000000000000000,"measured memory":1073741824,"covered vcore":2000000000000000000000,"covered memory":4294967296},0,0,0,0]');
INSERT INTO "rollups" VALUES(1,500006,8086961840407980482,'large',1,'[{"used vcore":3600043200000000000000,"used pods":1800021600000000000,"used memory":7731033904093593600000000000,"measured vcore":900010800000000000000000000000000000000,"measured memory":1932758476023398400000000000,"covered vcore":3600043200000000000000000000000000000000,"covered memory":7731033904093593600000000000},{"used vcore":-2000,"used pods":-1,"used memory":-4294967296,"measured vcore":-500000000000000000000,"measured memory":-1073741824,"covered vcore":-2000000000000000000000,"covered memory":-4294967296},0,0,0,0]');
INSERT INTO "rollups" VALUES(1,500006,8618005590629229076,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "rollups" VALUES(1,500006,8618005590629229076,'large',1,'[{"used vcore":-5400064800000000000000,"used pods":-1800021600000000000},{"used vcore":3000,"used pods":1},0,0,0,0]');
INSERT INTO "rollups" VALUES(1,500007,8618005590629229076,'large',1,'[{"used vcore":5400075600000000000000,"used pods":1800025200000000000},{"used vcore":-3000,"used pods":-1},0,0,0,0]');
INSERT INTO "rollups" VALUES(6,500004,8086961840407980482,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "rollups" VALUES(6,500004,8086961840407980482,'large',0,'[{"used vcore":14400000000000000,"used pods":7200000000000,"used memory":30923764531200000000000,"measured vcore":3600000000000000000000000000000000,"measured memory":7730941132800000000000,"covered vcore":14400000000000000000000000000000000,"covered memory":30923764531200000000000},{},0,0,0,0]');
INSERT INTO "rollups" VALUES(6,500004,8618005590629229076,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "rollups" VALUES(6,500004,8618005590629229076,'large',0,'[{"used vcore":10800000000000000,"used pods":3600000000000},{},0,0,0,0]');
INSERT INTO "rollups" VALUES(24,499992,8086961840407980482,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "rollups" VALUES(24,499992,8086961840407980482,'large',0,'[{"used vcore":14400000000000000,"used pods":7200000000000,"used memory":30923764531200000000000,"measured vcore":3600000000000000000000000000000000,"measured memory":7730941132800000000000,"covered vcore":14400000000000000000000000000000000,"covered memory":30923764531200000000000},{},0,0,0,0]');
INSERT INTO "rollups" VALUES(24,499992,8618005590629229076,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "rollups" VALUES(24,499992,8618005590629229076,'large',0,'[{"used vcore":10800000000000000,"used pods":3600000000000},{},0,0,0,0]');
INSERT INTO "rollups" VALUES(96,499968,8086961840407980482,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "rollups" VALUES(96,499968,8086961840407980482,'large',0,'[{"used vcore":14400000000000000,"used pods":7200000000000,"used memory":30923764531200000000000,"measured vcore":3600000000000000000000000000000000,"measured memory":7730941132800000000000,"covered vcore":14400000000000000000000000000000000,"covered memory":30923764531200000000000},{},0,0,0,0]');
INSERT INTO "rollups" VALUES(96,499968,8618005590629229076,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "rollups" VALUES(96,499968,8618005590629229076,'large',0,'[{"used vcore":10800000000000000,"used pods":3600000000000},{},0,0,0,0]');
INSERT INTO "rollups" VALUES(384,499968,8086961840407980482,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "rollups" VALUES(384,499968,8086961840407980482,'large',0,'[{"used vcore":14400000000000000,"used pods":7200000000000,"used memory":30923764531200000000000,"measured vcore":3600000000000000000000000000000000,"measured memory":7730941132800000000000,"covered vcore":14400000000000000000000000000000000,"covered memory":30923764531200000000000},{},0,0,0,0]');
INSERT INTO "rollups" VALUES(384,499968,8618005590629229076,'
',0,'[{},{},0,1,0,0]');
INSERT INTO "rollups" VALUES(384,499968,8618005590629229076,'large',0,'[{"used vcore":10800000000000000,"used pods":3600000000000},{},0,0,0,0]');
CREATE INDEX applications_app ON applications (app);
CREATE INDEX applications_rolled ON applications (rolled, first_start, account);
CREATE INDEX applications_submitted ON applications (state, submitted, run, finished, account, name) WHERE finished IS NOT NULL;
CREATE INDEX applications_finished ON applications (state, finished, run, submitted, account, name) WHERE finished IS NOT NULL;
CREATE INDEX applications_wait ON applications (state, wait, run, submitted, finished, account, name) WHERE finished IS NOT NULL;
CREATE INDEX applications_elapsed ON applications (state, elapsed, run, submitted, finished, account, name) WHERE finished IS NOT NULL;
CREATE INDEX applications_account_submitted ON applications (account, state, submitted, run, finished) WHERE finished IS NOT NULL;
CREATE INDEX applications_account_finished ON applications (account, state, finished, run, submitted) WHERE finished IS NOT NULL;
CREATE INDEX intervals_task ON intervals (task);
CREATE INDEX intervals_started ON intervals (rolled, started, account);
CREATE INDEX intervals_ended ON intervals (rolled, ended, started, account);
CREATE INDEX ix_details_ended ON details (ended);
COMMIT;
